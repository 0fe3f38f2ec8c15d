package build

import (
	"context"
	"errors"
	"io/fs"
	"os"
	"path/filepath"

	"golang.org/x/sys/unix"

	"imgbuild/internal/command"
	"imgbuild/internal/problem"
	"imgbuild/pkg/internal/blockmap"
	"imgbuild/pkg/internal/embedarea"
	"imgbuild/pkg/internal/vagrant"
	"imgbuild/pkg/nodeconfig"
)

// checkDestination refuses to replace anything but an earlier output of the same kind.
func checkDestination(format, path string) error {
	info, err := os.Stat(path)
	if err != nil {
		return nil //nolint:nilerr // nothing is in the way, or preflight says why not
	}
	replaceable := info.Mode().IsRegular()
	if embedarea.IsFolder(format) {
		_, err := os.Stat(filepath.Join(path, embedarea.FolderInfoFile))
		replaceable = err == nil
	}
	if !replaceable {
		return problem.Problem{File: path, Cause: "this is in the way, and is no earlier " + format + " output", Remedy: "move it, or choose another --output"}
	}
	return nil
}

func (i Image) mode() fs.FileMode {
	if i.Secret {
		return 0o600
	}
	return 0o644
}

// deliver copies a blank medium to its destination, with the config in it.
func deliver(ctx context.Context, blank string, image Image, info embedarea.Info, ignition []byte) error {
	if embedarea.IsFolder(image.Format) {
		return deliverFolder(ctx, blank, image, info, ignition)
	}
	if err := embedarea.Personalize(ctx, blank, image.Path, ignition, image.mode()); err != nil {
		return err
	}
	return WriteCompanions(ctx, image.Path, image.Format, info.Image)
}

// WriteCompanions writes the files that lie beside an image, and change with it.
func WriteCompanions(ctx context.Context, path, format string, image nodeconfig.Image) error {
	switch format {
	case embedarea.Vagrant:
		return vagrant.WriteCatalogue(path, image)
	case embedarea.Raw:
		return blockmap.WriteBeside(ctx, path)
	}
	return nil
}

func deliverFolder(ctx context.Context, blank string, image Image, info embedarea.Info, ignition []byte) error {
	temp, err := os.MkdirTemp(filepath.Dir(image.Path), "."+filepath.Base(image.Path)+".*.partial")
	if err != nil {
		return err
	}
	defer os.RemoveAll(temp)
	folder := filepath.Join(temp, "whole")
	if err := command.Run(ctx, "cp", "--recursive", "--reflink=auto", "--", blank, folder); err != nil {
		return err
	}
	if err := embedarea.WriteFolderInfo(folder, image.Format, info, ignition, image.mode()); err != nil {
		return err
	}
	if err := command.Run(ctx, "sync", "--file-system", "--", folder); err != nil {
		return err
	}
	err = unix.Renameat2(unix.AT_FDCWD, folder, unix.AT_FDCWD, image.Path, unix.RENAME_EXCHANGE)
	if errors.Is(err, unix.ENOENT) || errors.Is(err, unix.EINVAL) {
		// There is no earlier output, or the filesystem cannot exchange two names.
		_ = os.Rename(image.Path, filepath.Join(temp, "earlier"))
		return os.Rename(folder, image.Path)
	}
	return err
}
