// Package publish writes a release repository, and copies a part of one to a stick.
//
// All that a release needs is written before the index names it, and no file that the index names
// ever changes. So a repository may be served, or synchronised to a CDN, while a release is made.
package publish

import (
	"context"
	"encoding/json"
	"errors"
	"io"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"strings"

	"github.com/gofrs/flock"

	"imgbuild/internal/api/release"
	"imgbuild/internal/sys/fileio"
	"imgbuild/internal/text/problem"
	"imgbuild/pkg/internal/image"
)

// DefaultDir is the repository's name in a cluster directory, or else in the current one.
const DefaultDir = "releases"

const (
	// OSTreeConfig is a repository's file config.
	OSTreeConfig = "[core]\nrepo_version=1\nmode=archive-z2\nmin-free-space-percent=0\n\n[archive]\nzlib-level=2\n"
	maxListSize  = 32 << 20
)

// Beside each commit lie two lists, which nothing trusts: its packages for a plan, and its objects for a stick.
func packagesPath(commit string) string { return "contents/" + commit + ".packages.json" }
func objectsPath(commit string) string  { return "contents/" + commit + ".objects.json" }

type list[T any] struct {
	Version int `json:"version"`
	Items   []T `json:"items"`
}

func writeList[T any](dir, name string, items []T) error {
	text, err := json.Marshal(list[T]{release.Version, items})
	if err != nil {
		return err
	}
	return writeFile(dir, name, text)
}

func readList[T any](ctx context.Context, source release.Source, name string) ([]T, error) {
	file, _, err := source.Open(ctx, name, 0)
	if err != nil {
		return nil, err
	}
	defer file.Close()
	var stored list[T]
	if err := json.NewDecoder(io.LimitReader(file, maxListSize)).Decode(&stored); err != nil || stored.Version != release.Version {
		return nil, problem.Errorf("%s in %s is damaged, or from a later imgbuild", name, source).WithRemedy("copy the repository again")
	}
	return stored.Items, nil
}

// Packages returns the packages of a commit that has been released.
func Packages(ctx context.Context, source release.Source, commit string) ([]image.Package, error) {
	return readList[image.Package](ctx, source, packagesPath(commit))
}

func writeFile(dir, name string, data []byte) error {
	_, err := fileio.Keep(filepath.Join(dir, name), data, 0o644)
	return err
}

// IsPublic reports whether a path belongs to a repository's published files.
func IsPublic(path string) bool {
	top, _, _ := strings.Cut(path, "/")
	return path == release.IndexFile || path == "config" || top != path && slices.Contains([]string{"objects", "deltas", "contents", "refs", "boot"}, top)
}

// openForWriting makes a repository if the folder is empty, and keeps other commands out of it.
func openForWriting(ctx context.Context, dir string) (index release.Index, unlock func(), err error) {
	if err := os.MkdirAll(dir, 0o755); err != nil {
		return index, nil, problem.Errorf("--repo: %w", err).WithRemedy("name a folder that you can write to")
	}
	lock := flock.New(dir, flock.SetFlag(os.O_RDONLY))
	// Where the filesystem has no locks, it goes on without.
	if locked, lockErr := lock.TryLock(); !locked && lockErr == nil {
		err = problem.Errorf("another release is being made in %s", dir).WithRemedy("wait for it")
	} else if index, err = release.Source(dir).Index(ctx); errors.Is(err, fs.ErrNotExist) {
		err = start(dir)
	}
	// ostree needs these, and a copy may have left out empty folders.
	for _, name := range []string{"objects", "refs/heads", "refs/mirrors", "refs/remotes", "state", "tmp"} {
		if err == nil {
			err = os.MkdirAll(filepath.Join(dir, name), 0o755)
		}
	}
	if err == nil {
		err = writeFile(dir, "config", []byte(OSTreeConfig))
	}
	if err != nil {
		return index, nil, errors.Join(err, lock.Close())
	}
	return index, func() { _ = lock.Close() }, nil
}

func start(dir string) error {
	entries, err := os.ReadDir(dir)
	for _, entry := range entries {
		if name := entry.Name(); !strings.HasPrefix(name, ".") && name != "lost+found" {
			return problem.Errorf("%s holds other files and no %s, and all of a repository is published", dir, release.IndexFile).
				WithRemedy("name an empty folder with --repo")
		}
	}
	if _, missing := os.Stat(filepath.Join(dir, ".gitignore")); missing != nil && err == nil {
		err = writeFile(dir, ".gitignore", []byte("*\n"))
	}
	if err != nil {
		return err
	}
	return writeIndex(dir, release.Index{Releases: []release.Signed{}})
}

func writeIndex(dir string, index release.Index) error {
	text, err := index.Encode()
	if err != nil {
		return err
	}
	return writeFile(dir, release.IndexFile, text)
}
