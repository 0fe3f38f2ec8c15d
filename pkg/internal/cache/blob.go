package cache

import (
	"context"
	"errors"
	"fmt"
	"io"
	"os"
	"regexp"
	"time"

	"imgbuild/internal/sys/atomicfile"
	"imgbuild/internal/sys/filesum"
)

var sha256Pattern = regexp.MustCompile(`^[0-9a-f]{64}$`)

// sealed is the mtime of a verified blob. A write changes it, so a blob that was edited
// is noticed without hashing every blob at every use. The atime is the last use.
var sealed = time.Date(2000, time.January, 1, 0, 0, 0, 0, time.UTC)

// MismatchError is PutBlob's refusal of content that has another digest.
type MismatchError struct{ Got, Want string }

func (e *MismatchError) Error() string {
	return fmt.Sprintf("the SHA-256 is %s, not the expected %s", e.Got, e.Want)
}

// Blob returns the read-only file that has this digest, in hex.
func (c *Cache) Blob(sha256 string) (path string, ok bool) {
	if !sha256Pattern.MatchString(sha256) {
		return "", false
	}
	path = c.path(blobsDir, sha256)
	info, err := os.Stat(path)
	if err != nil {
		return "", false
	}
	if !info.ModTime().Equal(sealed) {
		if got, err := filesum.OfFile(context.Background(), path); err != nil || got != sha256 {
			return "", false
		}
	}
	_ = os.Chtimes(path, time.Now(), sealed)
	return path, true
}

// PutBlob stores all of r and returns its digest. Unless wantSHA256 is empty, other
// content is refused with a *MismatchError.
func (c *Cache) PutBlob(r io.Reader, wantSHA256 string) (string, error) {
	temp, err := os.CreateTemp(c.work.Path(), "blob")
	if err != nil {
		return "", err
	}
	defer os.Remove(temp.Name())
	defer temp.Close()

	digest, err := filesum.Of(context.Background(), io.TeeReader(r, temp))
	if err != nil {
		return "", err
	}
	if wantSHA256 != "" && digest != wantSHA256 {
		return "", &MismatchError{Got: digest, Want: wantSHA256}
	}
	if _, ok := c.Blob(digest); ok {
		return digest, nil
	}
	if err := errors.Join(temp.Chmod(0o444), os.Chtimes(temp.Name(), time.Now(), sealed), temp.Sync()); err != nil {
		return "", err
	}
	if err := os.Rename(temp.Name(), c.path(blobsDir, digest)); err != nil {
		return "", err
	}
	return digest, atomicfile.Sync(c.path(blobsDir))
}
