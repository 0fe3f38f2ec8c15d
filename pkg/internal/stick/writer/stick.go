// Package writer is 'imgbuild stick write': it puts a token or a release into a folder, an image file or a device.
package writer

import (
	"context"
	"crypto/ed25519"
	"errors"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"strings"

	"golang.org/x/sys/unix"

	"imgbuild/internal/text/problem"
	"imgbuild/pkg/internal/image/flash"
	"imgbuild/pkg/internal/output"
	"imgbuild/pkg/internal/progress"
)

// Stick is where to write.
type Stick struct {
	Path    string
	Force   bool
	Display *progress.Display
	// SigningKey, if set, signs a join stick for sealed nodes.
	SigningKey ed25519.PrivateKey
	// Confirm is asked before a device is erased.
	Confirm func(risk string) error
}

type kind int

const (
	folder kind = iota
	imageFile
	device
)

func kindOf(path string) (kind, error) {
	info, err := os.Stat(path)
	absent := errors.Is(err, fs.ErrNotExist)
	absolute, _ := filepath.Abs(path)
	switch {
	case absent && strings.HasPrefix(absolute, "/dev/") && !strings.HasPrefix(absolute, "/dev/shm/"):
		return 0, problem.Errorf("there is no %s", path).WithRemedy("'imgbuild flash' lists the removable disks")
	case absent && slices.Contains([]string{".img", ".raw"}, strings.ToLower(filepath.Ext(path))):
		return imageFile, nil
	case absent:
		return folder, checkWritable(filepath.Dir(absolute))
	case err != nil:
		return 0, err
	case info.IsDir():
		return folder, checkWritable(path)
	case !info.Mode().IsRegular():
		return device, nil
	}
	return imageFile, nil
}

func checkWritable(existing string) error {
	if err := unix.Access(existing, unix.W_OK); err != nil {
		return problem.Errorf("cannot write to %s: %w", existing, err).WithRemedy("check that the stick is mounted, and not write-protected")
	}
	return nil
}

// openDevice takes the device for an image, once the user has agreed.
func (s Stick) openDevice(ctx context.Context, file *os.File) (write func() error, discard func(), err error) {
	image, err := flash.FromFile(file)
	var targets []*flash.Target
	discard = func() { flash.CloseAll(targets); image.Close() }
	if err == nil {
		targets, err = flash.OpenTargets([]string{s.Path}, image)
	}
	if err == nil {
		err = s.Confirm("All data is lost on " + targets[0].String() + ". " + targets[0].Contents(ctx))
	}
	if err != nil {
		discard()
		return nil, nil, err
	}
	return func() error { return flash.Run(ctx, image, targets, []flash.Patch{{}}, true, s.Display)[0] }, discard, nil
}

func (s Stick) prepare(path string, content output.Content) error {
	return output.Output{Path: path, Content: content, Force: s.Force}.Prepare()
}
