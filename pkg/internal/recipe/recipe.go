// Package recipe digests the code and files that a cached stage is made with, so that a
// changed imgbuild never answers from an older one's cache, while an unchanged stage does.
package recipe

import (
	"crypto/sha256"
	"embed"
	"fmt"
	"io/fs"
	"strings"
)

// Digest covers the named files and folders of a package's embedded sources.
func Digest(sources embed.FS, names ...string) string {
	digest := sha256.New()
	for _, name := range names {
		err := fs.WalkDir(sources, name, func(path string, entry fs.DirEntry, err error) error {
			if err != nil || entry.IsDir() || strings.HasSuffix(path, "_test.go") {
				return err
			}
			data, err := sources.ReadFile(path)
			fmt.Fprintf(digest, "%s %d\n%s", path, len(data), data)
			return err
		})
		if err != nil {
			panic(err) // the names are constants
		}
	}
	return fmt.Sprintf("%x", digest.Sum(nil))
}
