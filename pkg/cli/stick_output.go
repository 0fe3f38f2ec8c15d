package cli

import (
	"errors"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"strings"

	"github.com/spf13/cobra"
	"golang.org/x/sys/unix"

	"imgbuild/internal/sys/atomicfile"
	"imgbuild/internal/text/problem"
	"imgbuild/pkg/internal/image/flash"
	"imgbuild/pkg/internal/output"
	"imgbuild/pkg/internal/progress"
	"imgbuild/pkg/internal/stick"
)

type stickWriter func(stick.Content) error

type stickKind int

const (
	stickFolder stickKind = iota
	stickImage
	stickDevice
)

func stickKindOf(path string) (stickKind, error) {
	info, err := os.Stat(path)
	absent := errors.Is(err, fs.ErrNotExist)
	absolute, _ := filepath.Abs(path)
	switch {
	case absent && strings.HasPrefix(absolute, "/dev/") && !strings.HasPrefix(absolute, "/dev/shm/"):
		return 0, problem.Errorf("there is no %s", path).WithRemedy("'imgbuild flash' lists the removable disks")
	case absent && slices.Contains([]string{".img", ".raw"}, strings.ToLower(filepath.Ext(path))):
		return stickImage, nil
	case absent:
		return stickFolder, checkWritable(filepath.Dir(absolute))
	case err != nil:
		return 0, err
	case info.IsDir():
		return stickFolder, checkWritable(path)
	case !info.Mode().IsRegular():
		return stickDevice, nil
	}
	return stickImage, nil
}

func checkWritable(existing string) error {
	if err := unix.Access(existing, unix.W_OK); err != nil {
		return problem.Errorf("cannot write to %s: %w", existing, err).WithRemedy("check that the stick is mounted, and not write-protected")
	}
	return nil
}

// openStick finds out all that is in the way before a token is made.
func openStick(command *cobra.Command, path string, consent consent, caPins []string) (write stickWriter, discard func(), err error) {
	switch kind, err := stickKindOf(path); {
	case err != nil:
		return nil, nil, err
	case kind == stickImage:
		if err := prepareOutput(command, path, output.Content{Kind: output.JoinStick, Cluster: caPins}); err != nil {
			return nil, nil, err
		}
		return openStickImage(path)
	case kind == stickDevice:
		return openStickDevice(command, path, consent)
	}
	credential, profile := stick.FolderFiles(path)
	err = errors.Join(
		prepareOutput(command, credential, output.Content{Kind: output.Token, Cluster: caPins}),
		prepareOutput(command, profile, output.Content{Kind: output.StickProfile}),
	)
	return func(content stick.Content) error { return content.WriteFolder(path) }, func() {}, err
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
	image, targets, discard, err := openDevice(command, path, file, consent)
	if err != nil {
		return nil, nil, err
	}
	return func(content stick.Content) error {
		if err := content.WriteImage(file); err != nil {
			return err
		}
		return flash.Run(command.Context(), image, targets, []flash.Patch{{}}, true, progress.New(command.ErrOrStderr()))[0]
	}, discard, nil
}

// openDevice takes the device for an image, once the user has agreed.
func openDevice(command *cobra.Command, path string, file *os.File, consent consent) (*flash.Image, []*flash.Target, func(), error) {
	image, err := flash.FromFile(file)
	var targets []*flash.Target
	discard := func() { flash.CloseAll(targets); image.Close() }
	if err == nil {
		targets, err = flash.OpenTargets([]string{path}, image)
	}
	if err == nil {
		err = consent.get(command, "All data is lost on "+targets[0].String()+". "+targets[0].Contents(command.Context()))
	}
	if err != nil {
		discard()
		return nil, nil, nil, err
	}
	return image, targets, discard, nil
}
