package filesum

import (
	"bytes"
	"crypto/sha256"
	"errors"
	"io"
	"os"
)

// EndsInItsDigest reports whether a file ends in the SHA-256 of all that is before that, as a snapshot of etcd does.
func EndsInItsDigest(file *os.File) (bool, error) {
	info, err := file.Stat()
	if err != nil || info.Size() <= sha256.Size {
		return false, err
	}
	size, hash, stated := info.Size()-sha256.Size, sha256.New(), make([]byte, sha256.Size)
	_, hashErr := io.Copy(hash, io.NewSectionReader(file, 0, size))
	_, readErr := file.ReadAt(stated, size)
	return bytes.Equal(hash.Sum(nil), stated), errors.Join(hashErr, readErr)
}
