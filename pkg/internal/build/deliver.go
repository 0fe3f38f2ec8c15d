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
	"imgbuild/pkg/internal/embedarea"
	"imgbuild/pkg/internal/vagrant"
)

// checkDestination refuses to replace anything but an earlier output of the same kind.
func checkDestination(format, path string) error {
	info, err := os.Stat(path)
	if err != nil {
		return nil //nolint:nilerr // nothing is in the way, or preflight says why not
	}
	replaceable := info.Mode().IsRegular()
	if format == embedarea.OSTree {
		_, err := os.Stat(filepath.Join(path, embedarea.OSTreeInfoFile))
		replaceable = err == nil
	}
	if !replaceable {
		return problem.Problem{File: path, Cause: "this is in the way, and is no earlier " + format + " output", Remedy: "move it, or choose another --output"}
	}
	return nil
}

// deliver copies a blank medium to its destination, with the config in it.
func deliver(ctx context.Context, blank string, image Image, info embedarea.Info, ignition []byte) error {
	mode := fs.FileMode(0o644)
	if image.Secret {
		mode = 0o600
	}
	if image.Format == embedarea.OSTree {
		return deliverRepository(ctx, blank, image, info, ignition, mode)
	}
	if err := embedarea.Personalize(ctx, blank, image.Path, ignition, mode); err != nil || image.Format != embedarea.Vagrant {
		return err
	}
	return vagrant.WriteCatalogue(image.Path, info.Image)
}

func deliverRepository(ctx context.Context, blank string, image Image, info embedarea.Info, ignition []byte, mode fs.FileMode) error {
	temp, err := os.MkdirTemp(filepath.Dir(image.Path), "."+filepath.Base(image.Path)+".*.partial")
	if err != nil {
		return err
	}
	defer os.RemoveAll(temp)
	repository := filepath.Join(temp, "repository")
	if err := command.Run(ctx, "cp", "--recursive", "--reflink=auto", "--", blank, repository); err != nil {
		return err
	}
	if err := embedarea.WriteOSTreeInfo(repository, info, ignition, mode); err != nil {
		return err
	}
	if err := command.Run(ctx, "sync", "--file-system", "--", repository); err != nil {
		return err
	}
	err = unix.Renameat2(unix.AT_FDCWD, repository, unix.AT_FDCWD, image.Path, unix.RENAME_EXCHANGE)
	if errors.Is(err, unix.ENOENT) || errors.Is(err, unix.EINVAL) {
		// There is no earlier output, or the filesystem cannot exchange two names.
		_ = os.Rename(image.Path, filepath.Join(temp, "earlier"))
		return os.Rename(repository, image.Path)
	}
	return err
}
