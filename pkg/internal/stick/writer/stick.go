// Package writer is 'imgbuild stick write': it puts a token, a release or a cluster's edits into a folder, an image file or a device.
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

	"imgbuild/internal/sys/atomicfile"
	"imgbuild/internal/text/problem"
	"imgbuild/pkg/internal/build"
	"imgbuild/pkg/internal/cache"
	"imgbuild/pkg/internal/image/flash"
	"imgbuild/pkg/internal/output"
	"imgbuild/pkg/internal/progress"
	"imgbuild/pkg/internal/stick"
)

// Stick is where to write.
type Stick struct {
	Path    string
	Force   bool
	Display *progress.Display
	// SigningKey, if set, signs the stick for sealed nodes.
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

// writeTreeImage writes an image file or a device. fill writes its files, which take size bytes, into a folder.
func (s Stick) writeTreeImage(ctx context.Context, kind kind, size int64, fill func(tree string) error) error {
	store, err := cache.Open()
	if err != nil {
		return err
	}
	defer store.Close()
	toolsDir, err := build.Tools(ctx, store, "", s.Display)
	if err != nil {
		return err
	}
	scratch, remove, err := store.Scratch()
	if err != nil {
		return err
	}
	defer remove()
	var made string
	err = s.Display.Step("Making the stick's image", func() (err error) {
		tree := filepath.Join(scratch, "tree")
		if err = fill(tree); err == nil {
			made, err = stick.ImageOfTree(ctx, toolsDir, tree, size, scratch)
		}
		return err
	})
	if err != nil {
		return err
	}
	file, err := os.Open(made)
	if err != nil {
		return err
	}
	defer file.Close()
	if kind == device {
		write, discard, err := s.openDevice(ctx, file)
		if err != nil {
			return err
		}
		defer discard()
		return write()
	}
	return atomicfile.WriteFrom(atomicfile.Follow(s.Path), file, 0o644)
}
