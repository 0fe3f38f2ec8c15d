package cli

import (
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"strings"

	"github.com/spf13/cobra"
	"golang.org/x/sys/unix"

	"imgbuild/internal/atomicfile"
	"imgbuild/pkg/internal/flash"
	"imgbuild/pkg/internal/progress"
	"imgbuild/pkg/internal/stick"
)

type stickWriter func(stick.Content) error

// openStick finds out all that is in the way before a token is made.
func openStick(command *cobra.Command, path string, consent consent) (write stickWriter, discard func(), err error) {
	info, err := os.Stat(path)
	absent := errors.Is(err, fs.ErrNotExist)
	absolute, _ := filepath.Abs(path)
	switch {
	case absent && strings.HasPrefix(absolute, "/dev/") && !strings.HasPrefix(absolute, "/dev/shm/"):
		return nil, nil, fmt.Errorf("there is no %s: 'imgbuild flash' lists the removable disks", path)
	case absent && slices.Contains([]string{".img", ".raw"}, strings.ToLower(filepath.Ext(path))):
		return openStickImage(path)
	case absent:
		return openStickFolder(path, filepath.Dir(absolute))
	case err != nil:
		return nil, nil, err
	case info.IsDir():
		return openStickFolder(path, path)
	case !info.Mode().IsRegular():
		return openStickDevice(command, path, consent)
	case info.Size() > 0 && !stick.IsImage(path):
		return nil, nil, fmt.Errorf("%s is a file that is no stick's image: name another, or remove that one", path)
	}
	return openStickImage(path)
}

func openStickFolder(path, existing string) (stickWriter, func(), error) {
	if err := unix.Access(existing, unix.W_OK); err != nil {
		return nil, nil, fmt.Errorf("cannot write to %s: %w: check that the stick is mounted, and not write-protected", existing, err)
	}
	return func(content stick.Content) error { return content.WriteFolder(path) }, func() {}, nil
}

func openStickImage(path string) (stickWriter, func(), error) {
	file, err := atomicfile.Create(atomicfile.Follow(path), 0o600)
	if err != nil {
		return nil, nil, err
	}
	return func(content stick.Content) error {
		if err := content.WriteImage(file.File); err != nil {
			return err
		}
		return file.Commit()
	}, file.Discard, nil
}

func openStickDevice(command *cobra.Command, path string, consent consent) (stickWriter, func(), error) {
	file, err := stick.NewImage()
	if err != nil {
		return nil, nil, err
	}
	image, err := flash.FromFile(file)
	var targets []*flash.Target
	discard := func() { flash.CloseAll(targets); image.Close() }
	if err == nil {
		targets, err = flash.OpenTargets([]string{path}, image)
	}
	if err == nil {
		err = consent.get(command, "All data is lost on "+targets[0].String()+".")
	}
	if err != nil {
		discard()
		return nil, nil, err
	}
	return func(content stick.Content) error {
		if err := content.WriteImage(file); err != nil {
			return err
		}
		return flash.Run(command.Context(), image, targets, []flash.Patch{{}}, true, progress.New(command.ErrOrStderr()))[0]
	}, discard, nil
}
