// Package fileio reads, keeps and removes whole files, each in one call.
package fileio

import (
	"bytes"
	"encoding/json"
	"errors"
	"io"
	"io/fs"
	"os"
	"path/filepath"
	"strings"

	"imgbuild/internal/sys/atomicfile"
)

// Text returns the trimmed content of the file at the joined path, or "" if it cannot be
// read. It suits sysfs, where a missing attribute is no error.
func Text(path ...string) string {
	data, _ := os.ReadFile(filepath.Join(path...))
	return strings.TrimSpace(string(data))
}

// Exists reports whether anything has this name, even a dangling link.
func Exists(path ...string) bool {
	_, err := os.Lstat(filepath.Join(path...))
	return err == nil
}

// Keep makes path hold data, atomically, and reports whether that took a change. It creates missing folders.
func Keep(path string, data []byte, mode fs.FileMode) (changed bool, err error) {
	if current, err := os.ReadFile(path); err == nil && bytes.Equal(current, data) {
		return false, nil
	}
	if err := os.MkdirAll(filepath.Dir(path), 0o755); err != nil {
		return false, err
	}
	return true, atomicfile.Write(path, data, mode)
}

// Remove deletes a file for good. One that is absent is no error.
func Remove(path string) error {
	if !Exists(path) {
		return nil
	}
	if err := os.Remove(path); err != nil && !errors.Is(err, fs.ErrNotExist) {
		return err
	}
	return atomicfile.Sync(filepath.Dir(path))
}

// KeepJSON is Keep for a record.
func KeepJSON[T any](path string, record T, mode fs.FileMode) error {
	text, err := json.MarshalIndent(record, "", "  ")
	if err == nil {
		_, err = Keep(path, append(text, '\n'), mode)
	}
	return err
}

// CopyTo writes the content of a file to w.
func CopyTo(w io.Writer, path string) error {
	file, err := os.Open(path)
	if err != nil {
		return err
	}
	defer file.Close()
	_, err = io.Copy(w, file)
	return err
}
