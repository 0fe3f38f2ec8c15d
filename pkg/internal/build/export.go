package build

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"slices"
	"strings"

	"imgbuild/internal/text/problem"
	"imgbuild/pkg/internal/build/container"
	"imgbuild/pkg/internal/build/lock"
	"imgbuild/pkg/internal/cache"
	"imgbuild/pkg/internal/progress"
)

// Downloads returns the digests of all that a lock file names, which must be in the cache.
// Without a lock, it returns those of all downloads.
func Downloads(ctx context.Context, store *cache.Cache, lockFile string, display *progress.Display) ([]string, error) {
	file := cmp.Or(lockFile, lock.DefaultFile)
	if _, err := os.Stat(file); errors.Is(err, fs.ErrNotExist) && lockFile == "" {
		digests, err := store.Blobs()
		if err == nil && len(digests) == 0 {
			return nil, problem.New("the cache holds no downloads", "run 'imgbuild lock' first")
		}
		display.Notice("there is no " + file + ", so this takes every download. A builder without a network needs a lock too, which 'imgbuild lock' writes")
		return digests, err
	}
	pinned, err := lock.Read(file)
	if err != nil {
		return nil, err
	}
	if len(pinned.RPM.Trees) > 0 {
		display.Notice("the RPMs of " + pinned.Distro + " are osbuild's to download, and are left out")
	}
	var digests, missing []string
	take := func(name, digest string) {
		if _, ok := store.Blob(digest); !ok && !slices.Contains(missing, name) {
			missing = append(missing, name)
		}
		digests = append(digests, digest)
	}
	for _, section := range pinned.Sections() {
		for _, pkg := range section.Debian.Downloads() {
			take(pkg.Name, pkg.SHA256)
		}
		for _, program := range section.Kubernetes.Programs {
			take(program.Name, program.SHA256)
		}
		for _, image := range section.Containers {
			parts, err := container.Blobs(ctx, store, image)
			if err != nil {
				return nil, err
			} else if parts == nil {
				missing = append(missing, image.Name)
			}
			digests = append(digests, parts...)
		}
	}
	if len(missing) > 0 {
		return nil, problem.Problem{File: file, Remedy: "run 'imgbuild lock' with this lock and its --blueprint, which downloads them",
			Cause: fmt.Sprintf("the cache lacks %d of the things that it names, such as %s", len(missing), strings.Join(missing[:min(len(missing), 3)], ", "))}
	}
	return digests, nil
}
