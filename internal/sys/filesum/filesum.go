// Package filesum computes SHA-256 digests of files and streams.
package filesum

import (
	"context"
	"crypto/sha256"
	"fmt"
	"io"
	"os"
	"sync"
)

// OfFile returns the SHA-256 of a file, in hex.
func OfFile(ctx context.Context, path string) (string, error) {
	file, err := os.Open(path)
	if err != nil {
		return "", err
	}
	defer file.Close()
	return Of(ctx, file)
}

// buffers are shared, because an ostree repository has some ten thousand files.
var buffers = sync.Pool{New: func() any { return new([256 << 10]byte) }}

// Of returns the SHA-256 of all of r, in hex.
func Of(ctx context.Context, r io.Reader) (string, error) {
	hash, buffer := sha256.New(), buffers.Get().(*[256 << 10]byte)
	defer buffers.Put(buffer)
	for ctx.Err() == nil {
		n, err := r.Read(buffer[:])
		hash.Write(buffer[:n])
		if err == io.EOF {
			return fmt.Sprintf("%x", hash.Sum(nil)), nil
		} else if err != nil {
			return "", err
		}
	}
	return "", ctx.Err()
}
