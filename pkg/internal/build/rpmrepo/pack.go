// Package rpmrepo packs files as RPMs, and keeps those in a repository.
package rpmrepo

import (
	"context"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"time"

	"github.com/goreleaser/nfpm/v2"
	"github.com/goreleaser/nfpm/v2/files"
	"github.com/goreleaser/nfpm/v2/rpm"

	"imgbuild/pkg/internal/cache"
	"imgbuild/pkg/internal/progress"
)

const (
	arch     = "x86_64"
	fileName = "package.rpm"
)

// Spec is a package. It has no scriptlets, which rpm-ostree runs only under narrow rules.
type Spec struct {
	Name, Version, Summary string
	Requires               []string
	Created                time.Time
	Files                  []File
}

// File has a Source, a Link, or else its Data. A Dir has none.
type File struct {
	Path string
	Mode uint32
	Dir  bool
	Data []byte
	Link string
	// Source is a file on the host, and Digest stands for its content.
	Source string `json:"-"`
	Digest string
}

// Package is a packed Spec, in the cache.
type Package struct {
	Spec
	// Release is a digest of the Spec, so that two packages of one name and version never differ.
	Release, Arch, SHA256 string
	Size                  int64

	path string
}

// Location is its path in a repository.
func (p Package) Location() string {
	return fmt.Sprintf("%s-%s-%s.%s.rpm", p.Name, p.Version, p.Release, p.Arch)
}

// Pack gives the same bytes for the same Spec.
func Pack(ctx context.Context, store *cache.Cache, display *progress.Display, spec Spec) (Package, error) {
	key := cache.KeyOf(spec)
	pkg := Package{Spec: spec, Release: fmt.Sprintf("1.%.12s", key), Arch: arch}
	dir, err := store.Entry(ctx, "rpms", key, func(dir string) error {
		return display.Step("Packing "+pkg.Name, func() error { return pkg.write(dir) })
	})
	if err != nil {
		return pkg, err
	}
	pkg.path = filepath.Join(dir, fileName)
	info, err := os.Stat(pkg.path)
	if err != nil {
		return pkg, err
	}
	pkg.Size = info.Size()
	pkg.SHA256, err = store.Digest(pkg.path)
	return pkg, err
}

func (p Package) write(dir string) error {
	texts := filepath.Join(dir, "texts")
	if err := os.Mkdir(texts, 0o700); err != nil {
		return err
	}
	defer os.RemoveAll(texts)
	info := &nfpm.Info{Name: p.Name, Version: p.Version, VersionSchema: "none", Release: p.Release, Arch: arch, Platform: "linux",
		Description: p.Summary, License: "Various", MTime: p.Created, DisableGlobbing: true}
	info.Depends, info.RPM = p.Requires, nfpm.RPM{Summary: p.Summary, Compression: "zstd:1", BuildHost: "imgbuild"}
	for i, file := range p.Files {
		content := &files.Content{Source: file.Source, Destination: file.Path,
			FileInfo: &files.ContentFileInfo{Owner: "root", Group: "root", Mode: fs.FileMode(file.Mode), MTime: p.Created}}
		switch {
		case file.Dir:
			content.Type = files.TypeDir
		case file.Link != "":
			content.Type, content.Source = files.TypeSymlink, file.Link
		case file.Source == "":
			content.Source = filepath.Join(texts, fmt.Sprint(i))
			if err := os.WriteFile(content.Source, file.Data, 0o600); err != nil {
				return err
			}
		}
		info.Contents = append(info.Contents, content)
	}
	out, err := os.Create(filepath.Join(dir, fileName))
	if err != nil {
		return err
	}
	return errors.Join(rpm.DefaultRPM.Package(nfpm.WithDefaults(info), out), out.Close())
}
