package debian

import (
	"bytes"
	"context"
	"errors"
	"io/fs"
	"os"
	"path/filepath"

	"imgbuild/internal/sys/command"
	"imgbuild/internal/text/problem"
	"imgbuild/pkg/internal/build/sandbox"
)

// tree is where a stage has the OS, inside its sandbox.
const tree = sandbox.WorkDir + "/tree"

// treeArchive is the packages stage's result.
const treeArchive = "tree.tar"

var tarFlags = []string{"--directory", tree, "--numeric-owner", "--xattrs", "--xattrs-include=security.capability"}

func saveTree(ctx context.Context) error {
	return command.Run(ctx, "tar", append(tarFlags, "--create", "--sort=name", "--file", filepath.Join(sandbox.OutputDir, treeArchive), ".")...)
}

func restoreTree(ctx context.Context) error {
	if err := os.Mkdir(tree, 0o755); err != nil {
		return err
	}
	return command.Run(ctx, "tar", append(tarFlags, "--extract", "--file", filepath.Join(sandbox.InputDir, "packages", treeArchive))...)
}

// inTree runs one of the tree's own programs.
func inTree(ctx context.Context, args ...string) error {
	return command.Run(ctx, "chroot", append([]string{tree}, args...)...)
}

// writeInTree replaces a file, or a link, of the tree.
func writeInTree(path string, data []byte, mode fs.FileMode) error {
	path = filepath.Join(tree, path)
	if err := errors.Join(os.MkdirAll(filepath.Dir(path), 0o755), os.RemoveAll(path)); err != nil {
		return err
	}
	return os.WriteFile(path, data, mode)
}

func linkInTree(path, target string) error {
	path = filepath.Join(tree, path)
	if err := errors.Join(os.MkdirAll(filepath.Dir(path), 0o755), os.RemoveAll(path)); err != nil {
		return err
	}
	return os.Symlink(target, path)
}

// removeInTree removes all that matches the globs.
func removeInTree(patterns ...string) error {
	var errs []error
	for _, pattern := range patterns {
		matches, _ := filepath.Glob(filepath.Join(tree, pattern))
		for _, match := range matches {
			errs = append(errs, os.RemoveAll(match))
		}
	}
	return errors.Join(errs...)
}

// copyIntoTree lays the files below dir of files over target. An embedded file has no
// mode, so a script is told by its first line.
func copyIntoTree(files fs.FS, dir, target string) error {
	return fs.WalkDir(files, dir, func(path string, entry fs.DirEntry, err error) error {
		if err != nil || entry.IsDir() {
			return err
		}
		data, err := fs.ReadFile(files, path)
		if err != nil {
			return err
		}
		mode := fs.FileMode(0o644)
		if bytes.HasPrefix(data, []byte("#!")) {
			mode = 0o755
		}
		relative, _ := filepath.Rel(dir, path)
		return writeInTree(filepath.Join(target, relative), data, mode)
	})
}

// kernelVersion returns the version of the tree's one kernel.
func kernelVersion() (string, error) {
	kernels, _ := filepath.Glob(tree + "/usr/lib/modules/*/vmlinuz")
	if len(kernels) != 1 {
		return "", problem.Errorf("the OS holds %d kernels, and needs one", len(kernels)).WithRemedy("run 'imgbuild lock --update'")
	}
	return filepath.Base(filepath.Dir(kernels[0])), nil
}
