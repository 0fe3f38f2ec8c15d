package debian

import (
	"context"
	"os"
	"os/exec"
	"path/filepath"
	"runtime"

	"golang.org/x/sync/errgroup"

	"imgbuild/internal/sys/command"
	"imgbuild/pkg/internal/build/lock"
	"imgbuild/pkg/internal/build/sandbox"
)

// unpack puts the files of packages into dir, without their owners and without running
// their scripts.
func unpack(ctx context.Context, debs []string, dir string) error {
	if err := os.MkdirAll(dir, 0o755); err != nil {
		return err
	}
	group, ctx := errgroup.WithContext(ctx)
	group.SetLimit(runtime.NumCPU())
	for _, deb := range debs {
		group.Go(func() error { return unpackOne(ctx, deb, dir) })
	}
	return group.Wait()
}

func unpackOne(ctx context.Context, deb, dir string) error {
	read := exec.CommandContext(ctx, "dpkg-deb", "--fsys-tarfile", deb)
	write := exec.CommandContext(ctx, "tar", "--extract", "--directory", dir, "--keep-directory-symlink", "--no-same-owner",
		"--no-same-permissions", "--anchored", "--exclude=./usr/share/doc", "--exclude=./usr/share/man",
		"--exclude=./usr/share/locale")
	var err error
	if write.Stdin, err = read.StdoutPipe(); err != nil {
		return err
	}
	if err := read.Start(); err != nil {
		return err
	}
	if _, err := command.Output(write); err != nil {
		_ = read.Process.Kill()
		_ = read.Wait()
		return err
	}
	return read.Wait()
}

// inputDebs returns where a sandbox sees the files of packages.
func inputDebs(packages []lock.Package) []string {
	var paths []string
	for _, pkg := range packages {
		paths = append(paths, filepath.Join(sandbox.InputDir, debName(pkg)))
	}
	return paths
}
