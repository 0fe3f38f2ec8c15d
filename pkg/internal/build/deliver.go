package build

import (
	"bytes"
	"context"
	"errors"
	"io"
	"io/fs"
	"os"
	"path/filepath"

	"golang.org/x/sys/unix"

	"imgbuild/internal/sys/atomicfile"
	"imgbuild/internal/sys/command"
	"imgbuild/internal/sys/filesum"
	"imgbuild/pkg/internal/build/sbom"
	"imgbuild/pkg/internal/cache"
	"imgbuild/pkg/internal/image"
	"imgbuild/pkg/internal/output"
)

func (i Image) mode() fs.FileMode {
	if i.Secret {
		return 0o600
	}
	return 0o644
}

// delivery is a blank medium on its way to the user.
type delivery struct {
	blank    string
	info     image.Info
	ignition []byte
	contents sbom.Contents
	// outputs are checked again, as a disk may have been booted while the build ran.
	outputs []output.Output
}

// deliver writes an image and its records, unless they are there already.
func (s *session) deliver(ctx context.Context, image *Image, d delivery) error {
	// Otherwise one build's image could end up beside another's checksums.
	release, err := cache.HoldFolder(ctx, filepath.Dir(image.Path))
	if err != nil {
		return err
	}
	defer release()
	if err := output.PrepareAll(d.outputs...); err != nil {
		return err
	}
	image.Commit, d.contents.Commit, d.contents.Image = d.info.Commit, d.info.Commit, d.info.Image
	key, keyErr := s.deliveryKey(d)
	if keyErr == nil && s.cache.Vouched(key, image.files()) && embeds(image.Path, d.ignition) {
		image.Unchanged = true
		s.progress.Notice(image.Path + " is up to date")
		return nil
	}
	err = s.progress.Step("Writing "+image.Path, func() error {
		digest, err := d.write(ctx, *image)
		if err != nil {
			return err
		}
		return writeRecords(ctx, *image, digest, d.contents)
	})
	if err == nil && keyErr == nil {
		s.cache.Vouch(key, image.files())
	}
	return err
}

// deliveryKey covers all but the config, of which not even a digest may enter the cache.
func (s *session) deliveryKey(d delivery) (cache.Key, error) {
	self, err := os.Executable()
	if err != nil {
		return "", err
	}
	code, err := s.cache.Digest(self)
	return cache.KeyOf(struct {
		Code, Blank string
		Info        image.Info
		Contents    sbom.Contents
	}{code, d.blank, d.info, d.contents}), err
}

func embeds(imagePath string, ignition []byte) bool {
	_, embedded, err := image.Read(imagePath)
	return err == nil && bytes.Equal(embedded, ignition)
}

// write copies the blank medium to its destination, with the config in it. It returns the
// digest of one that is a file.
func (d delivery) write(ctx context.Context, built Image) (digest string, err error) {
	if image.IsFolder(built.Format) {
		return "", deliverFolder(ctx, d.blank, built, d.info, d.ignition)
	}
	err = image.PersonalizeAndRead(ctx, d.blank, built.Path, d.ignition, built.mode(), func(ctx context.Context, content io.Reader) (err error) {
		digest, err = filesum.Of(ctx, content)
		return err
	})
	return digest, err
}

func deliverFolder(ctx context.Context, blank string, built Image, info image.Info, ignition []byte) error {
	path := atomicfile.Follow(built.Path)
	temp, remove, err := atomicfile.TempDir(path)
	if err != nil {
		return err
	}
	defer remove()
	folder := filepath.Join(temp, "whole")
	if err := command.Run(ctx, "cp", "--recursive", "--reflink=auto", "--", blank, folder); err != nil {
		return err
	}
	if err := image.WriteFolderInfo(folder, built.Format, info); err != nil {
		return err
	}
	if built.Format == image.PXE {
		err = image.WritePXEConfig(folder, ignition, built.mode())
	} else {
		err = atomicfile.Write(built.Path+image.OSTreeConfigSuffix, ignition, built.mode())
	}
	if err != nil {
		return err
	}
	if err := command.Run(ctx, "sync", "--file-system", "--", folder); err != nil {
		return err
	}
	err = unix.Renameat2(unix.AT_FDCWD, folder, unix.AT_FDCWD, path, unix.RENAME_EXCHANGE)
	if errors.Is(err, unix.ENOENT) || errors.Is(err, unix.EINVAL) {
		// There is no earlier output, or the filesystem cannot exchange two names.
		_ = os.Rename(path, filepath.Join(temp, "earlier"))
		return os.Rename(folder, path)
	}
	return err
}
