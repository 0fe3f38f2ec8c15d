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
	"errors"
	"os"
	"path/filepath"
	"slices"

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

// Download brings the packages of the lock into the cache. Those for sealed images come only with Sealed.
func (b *Builder) Download(ctx context.Context) error {
	sets := b.Lock.Debian
	if !b.Sealed {
		sets.Sealed, sets.Signing = nil, nil
	}
	_, err := b.debs(ctx, sets.All())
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

// Tools returns the tree that sandboxes take their programs and boot loaders from.
func (b *Builder) Tools(ctx context.Context) (string, error) {
	return b.unpackStage(ctx, "tools", "Unpacking the build tools", b.Lock.Debian.Tools, fillTools)
}

// SigningTools is Tools with the programs that sign a boot image.
func (b *Builder) SigningTools(ctx context.Context) (string, error) {
	return b.unpackStage(ctx, "tools", "Unpacking the signing tools", slices.Concat(b.Lock.Debian.Tools, b.Lock.Debian.Signing), fillTools)
}

func fillTools(ctx context.Context, debs []string, dir string) error {
	if err := unpack(ctx, debs, dir); err != nil {
		return err
	}
	// The little that the tools need of what their packages' scripts would do.
	return errors.Join(
		os.Symlink("mawk", filepath.Join(dir, "usr/bin/awk")),
		os.WriteFile(filepath.Join(dir, "etc/passwd"), []byte("root:x:0:0::/tmp:/bin/sh\n"), 0o644),
		os.WriteFile(filepath.Join(dir, "etc/group"), []byte("root:x:0:\n"), 0o644),
	)
}
