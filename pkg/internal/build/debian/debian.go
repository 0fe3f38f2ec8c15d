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

	"imgbuild/pkg/internal/build/lock"
	"imgbuild/pkg/internal/cache"
	"imgbuild/pkg/internal/progress"
)

const suite = "trixie"

// Builder builds with the packages of one lock. It reaches the mirror only for what the
// cache lacks.
type Builder struct {
	Cache    *cache.Cache
	Progress *progress.Display
	Archive  *Archive
	Lock     lock.Lock
	// Sealed builds an OS that can boot from a signed image and an encrypted disk.
	Sealed bool
}

// sources holds the files that go into images.
//
//go:embed files
var sources embed.FS

// Download brings the packages that a build needs on this host into the cache. Those of a board come later.
func (b *Builder) Download(ctx context.Context) error {
	sets := b.Lock.Debian
	sets.Tools, sets.Boards = toolsOn(b.Lock), nil
	if !b.Sealed {
		sets.Sealed, sets.Signing = nil, nil
	}
	return b.Archive.Download(ctx, sets.All())
}

// debs returns the files of packages, by their name among a sandbox's inputs.
func (b *Builder) debs(ctx context.Context, packages []lock.Package) (map[string]string, error) {
	if err := b.Archive.Download(ctx, packages); err != nil {
		return nil, err
	}
	files := map[string]string{}
	for _, pkg := range packages {
		files[debName(pkg)], _ = b.Cache.Blob(pkg.SHA256)
	}
	return files, nil
}

func debName(pkg lock.Package) string { return "debs/" + pkg.SHA256 + ".deb" }
