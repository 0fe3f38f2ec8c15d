// Package checksums writes the file beside an image that 'sha256sum -c' checks.
package checksums

import (
	"context"
	"io/fs"
	"os"
	"path/filepath"
	"runtime"
	"strings"

	"golang.org/x/sync/errgroup"

	"imgbuild/internal/sys/atomicfile"
	"imgbuild/internal/sys/filesum"
)

// Suffix is added to the image's name.
const Suffix = ".sha256"

// File is one line. An empty SHA256 is still to be worked out.
type File struct{ Path, SHA256 string }

// Write lists files, which lie in or below the image's folder, in IMAGE.sha256. Give it the
// image's mode: with the digest of an image, a short secret in it can be guessed.
// The CA pins of a cluster, if there are any, go in a comment.
func Write(ctx context.Context, image string, files []File, cluster []string, mode fs.FileMode) error {
	lines := make([]string, len(files))
	group, ctx := errgroup.WithContext(ctx)
	group.SetLimit(runtime.NumCPU())
	for i, file := range files {
		group.Go(func() error {
			name, err := filepath.Rel(filepath.Dir(image), file.Path)
			if err == nil && file.SHA256 == "" {
				file.SHA256, err = filesum.OfFile(ctx, file.Path)
			}
			lines[i] = line(file.SHA256, name)
			return err
		})
	}
	if err := group.Wait(); err != nil {
		return err
	}
	if len(cluster) > 0 {
		lines = append(lines, clusterComment+strings.Join(cluster, " ")+"\n")
	}
	return atomicfile.Write(image+Suffix, []byte(strings.Join(lines, "")), mode)
}

const clusterComment = "# cluster "

// Cluster returns the CA pins that Write has noted.
func Cluster(image string) []string {
	text, _ := os.ReadFile(image + Suffix)
	_, pins, _ := strings.Cut(string(text), "\n"+clusterComment)
	return strings.Fields(pins)
}

// Lists reports whether the checksums of an image cover a file beside it.
func Lists(image, path string) bool { return Read(image)[filepath.Clean(path)] != "" }

// Read returns the digests in an image's checksums by path, or none.
func Read(image string) map[string]string {
	text, _ := os.ReadFile(image + Suffix)
	digests := map[string]string{}
	for line := range strings.Lines(string(text)) {
		line, escaped := strings.CutPrefix(strings.TrimSuffix(line, "\n"), `\`)
		digest, name, found := strings.Cut(line, "  ")
		if !found {
			continue
		}
		if escaped {
			name = unescapes.Replace(name)
		}
		digests[filepath.Join(filepath.Dir(image), name)] = digest
	}
	return digests
}

var unescapes = strings.NewReplacer(`\\`, `\`, `\n`, "\n", `\r`, "\r")

var escapes = strings.NewReplacer(`\`, `\\`, "\n", `\n`, "\r", `\r`)

func line(digest, name string) string {
	if escaped := escapes.Replace(name); escaped != name {
		return `\` + digest + "  " + escaped + "\n"
	}
	return digest + "  " + name + "\n"
}
