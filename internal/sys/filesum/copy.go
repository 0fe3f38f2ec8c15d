package filesum

import (
	"crypto/sha256"
	"encoding/hex"
	"errors"
	"io"
	"os"

	"imgbuild/internal/sys/atomicfile"
)

// ErrOtherContent means that a copy is not the file that was expected.
var ErrOtherContent = errors.New("its content is not the expected one")

// Copy replaces path with content, if that has the size and the SHA-256.
func Copy(path string, content io.Reader, size int64, digest string) error {
	return atomicfile.Fill(path, 0o600, func(file *os.File) error {
		hash := sha256.New()
		_, err := io.Copy(io.MultiWriter(file, hash), io.LimitReader(content, size))
		if err == nil && hex.EncodeToString(hash.Sum(nil)) != digest {
			return ErrOtherContent
		}
		return err
	})
}
