// Package debian composes the Debian 13 base. Each stage is an entry of the cache:
//
//	tools      the programs that the other stages run
//	packages   the installed packages and the kernel, which both roles share
//	initramfs  dracut's archive
//	system     payload and blueprint added, committed to ostree and deployed
package debian

import (
	"context"
	"embed"
	"path/filepath"

	"imgbuild/pkg/internal/cache"
	"imgbuild/pkg/internal/lock"
	"imgbuild/pkg/internal/progress"
	"imgbuild/pkg/internal/sandbox"
)

const suite = "trixie"

// Builder builds with the packages of one lock. It reaches the mirror only for what the
// cache lacks.
type Builder struct {
	Cache    *cache.Cache
	Progress *progress.Display
	Archive  *Archive
	Lock     lock.Lock
}

// sources holds the files that go into images, and the stages' own code for their keys.
//
//go:embed files *.go
var sources embed.FS

// stageKey is what every stage's key holds.
type stageKey struct {
	Recipe string
	// Stages are the earlier ones that it reads.
	Stages   []string
	Packages []lock.Package
	Created  int64
}

func (b *Builder) key(digest string, packages []lock.Package, stageDirs ...string) stageKey {
	key := stageKey{Recipe: digest + sandbox.Recipe(), Packages: packages, Created: b.Lock.Created.Unix()}
	for _, dir := range stageDirs {
		key.Stages = append(key.Stages, filepath.Base(dir))
	}
	return key
}

// Download brings every package of the lock into the cache.
func (b *Builder) Download(ctx context.Context) error {
	_, err := b.debs(ctx, b.Lock.Debian.All())
	return err
}

// debs returns the files of packages, by their name among a sandbox's inputs.
func (b *Builder) debs(ctx context.Context, packages []lock.Package) (map[string]string, error) {
	if err := b.Archive.download(ctx, packages); err != nil {
		return nil, err
	}
	files := map[string]string{}
	for _, pkg := range packages {
		files[debName(pkg)], _ = b.Cache.Blob(pkg.SHA256)
	}
	return files, nil
}

func debName(pkg lock.Package) string { return "debs/" + pkg.SHA256 + ".deb" }
