// Package uki handles the signed boot image of a sealed system: a unified kernel image, which systemd-boot starts.
package uki

import (
	"bytes"
	"crypto/sha256"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"

	"imgbuild/internal/text/problem"
)

// Outline is a signed image without its kernel and its initramfs. Those are in the OS too, so a release or an
// installer needs only this to make the image again.
type Outline struct {
	// SHA256 and Size are those of the whole image.
	SHA256 string `json:"sha256"`
	Size   int64  `json:"size"`
	// Pieces are in the order of the image.
	Pieces []Piece `json:"pieces"`
}

// Piece is some bytes, followed by a file of the OS if it has a Path.
type Piece struct {
	Data []byte `json:"data"`
	Path string `json:"path,omitempty"`
}

// NewOutline takes the files at paths out of an image. system has them by those paths, without the first slash.
func NewOutline(image []byte, system fs.FS, paths ...string) (Outline, error) {
	outline := Outline{SHA256: fmt.Sprintf("%x", sha256.Sum256(image)), Size: int64(len(image))}
	contents := map[string][]byte{}
	for _, path := range paths {
		content, err := fs.ReadFile(system, path[1:])
		if err != nil {
			return outline, err
		}
		contents[path] = content
	}
	for len(contents) > 0 {
		first, start := "", len(image)
		for path, content := range contents {
			if at := bytes.Index(image, content); at < 0 {
				return outline, fmt.Errorf("the signed image does not contain %s", path)
			} else if at < start {
				first, start = path, at
			}
		}
		outline.Pieces = append(outline.Pieces, Piece{image[:start], first})
		image = image[start+len(contents[first]):]
		delete(contents, first)
	}
	outline.Pieces = append(outline.Pieces, Piece{Data: image})
	return outline, nil
}

// Fill writes the whole image. locate returns where a file of the OS is on this machine.
func (o Outline) Fill(out io.Writer, locate func(path string) (string, error)) error {
	hash := sha256.New()
	out = io.MultiWriter(out, hash)
	for _, piece := range o.Pieces {
		if _, err := out.Write(piece.Data); err != nil {
			return err
		}
		if piece.Path == "" {
			continue
		}
		path, err := locate(piece.Path)
		if err != nil {
			return err
		}
		file, err := os.Open(path)
		if err != nil {
			return err
		}
		_, err = io.Copy(out, file)
		if err := errors.Join(err, file.Close()); err != nil {
			return err
		}
	}
	if fmt.Sprintf("%x", hash.Sum(nil)) != o.SHA256 {
		return problem.New("the signed boot image does not belong to this OS", "build it again with --sealed")
	}
	return nil
}
