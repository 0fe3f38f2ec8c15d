// Package atomicfile writes files that are either whole or absent, also after a power cut.
package atomicfile

import (
	"bytes"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"path/filepath"

	"imgbuild/internal/text/problem"
)

// File is written under a temporary name, and takes its real name on Commit.
type File struct {
	*os.File
	path string
}

// Create starts a file that will replace path. Defer Discard, then Commit.
func Create(path string, mode fs.FileMode) (*File, error) {
	// Renaming over a device or a folder would destroy it, not write to it.
	if info, err := os.Stat(path); err == nil && !info.Mode().IsRegular() {
		return nil, problem.Errorf("%s is not a regular file", path).WithRemedy("name a file to write")
	}
	temp, err := startPartial(path, os.CreateTemp)
	if err != nil {
		return nil, fmt.Errorf("cannot write %s: %w", path, errors.Unwrap(err))
	}
	file := &File{File: temp, path: path}
	// FAT has no modes. The file stays as private as it was made.
	if err := temp.Chmod(mode); err != nil && (mode != 0o600 || !errors.Is(err, fs.ErrPermission) && !errors.Is(err, errors.ErrUnsupported)) {
		file.Discard()
		return nil, err
	}
	return file, nil
}

// Follow returns the file that a link at path leads to. A path that a user named goes
// through it, so that it is written as a shell would write it, and the link stays.
func Follow(path string) string {
	if target, err := filepath.EvalSymlinks(path); err == nil {
		return target
	}
	return path
}

// Commit makes the content durable, then gives it its name.
func (f *File) Commit() error {
	if err := f.Sync(); err != nil {
		return err
	}
	// Closing ends the lock that keeps RemoveStale away, so it comes after the rename.
	if err := errors.Join(os.Rename(f.Name(), f.path), f.Close()); err != nil {
		return err
	}
	return Sync(filepath.Dir(f.path))
}

// Discard removes a file that was not committed. After Commit it does nothing.
func (f *File) Discard() {
	_ = f.Close()
	_ = os.Remove(f.Name())
}

// Fill replaces path with what write puts into a new file, unless write fails.
func Fill(path string, mode fs.FileMode, write func(*os.File) error) error {
	file, err := Create(path, mode)
	if err != nil {
		return err
	}
	defer file.Discard()
	if err := write(file.File); err != nil {
		return err
	}
	return file.Commit()
}

// Write replaces path with data.
func Write(path string, data []byte, mode fs.FileMode) error {
	return WriteFrom(path, bytes.NewReader(data), mode)
}

// WriteFrom replaces path with all of content.
func WriteFrom(path string, content io.Reader, mode fs.FileMode) error {
	return Fill(path, mode, func(file *os.File) error {
		_, err := io.Copy(file, content)
		return err
	})
}

// Sync makes a file's content durable, or the creations, renames and removals in a folder.
func Sync(path string) error {
	handle, err := os.Open(path)
	if err != nil {
		return err
	}
	return errors.Join(handle.Sync(), handle.Close())
}

// Copy replaces path with a copy of the file at source.
func Copy(path, source string, mode fs.FileMode) error {
	content, err := os.Open(source)
	if err != nil {
		return err
	}
	defer content.Close()
	return WriteFrom(path, content, mode)
}
