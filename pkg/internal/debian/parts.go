package debian

import (
	"context"
	"path/filepath"
	"regexp"

	"imgbuild/pkg/internal/cache"
	"imgbuild/pkg/internal/payload"
	"imgbuild/pkg/internal/recipe"
)

var upstreamVersion = regexp.MustCompile(`\d+\.\d+\.\d+`)

// Parts returns the files that Debian gives to the cluster's container images.
func (b *Builder) Parts(ctx context.Context) (payload.Parts, error) {
	key := stageKey{Recipe: recipe.Digest(sources, "unpack.go"), Packages: b.Lock.Debian.Parts}
	dir, err := b.Cache.Entry(ctx, "parts", cache.KeyOf(key), func(dir string) error {
		return b.unpackOnHost(ctx, "Unpacking etcd and pause", key.Packages, dir)
	})
	arch := architectures[b.Lock.Arch]
	parts := payload.Parts{
		Pause:     filepath.Join(dir, "usr/bin/catatonit"),
		Etcd:      filepath.Join(dir, "usr/bin/etcd"),
		Libraries: map[string]string{arch.loader: filepath.Join(dir, arch.libraryDir, filepath.Base(arch.loader))},
	}
	for _, name := range []string{"libc.so.6", "libm.so.6", "libdl.so.2", "libpthread.so.0", "libresolv.so.2", "librt.so.1"} {
		parts.Libraries[filepath.Join(arch.libraryDir, name)] = filepath.Join(dir, arch.libraryDir, name)
	}
	for _, pkg := range key.Packages {
		if pkg.Name == etcdPackage {
			parts.EtcdVersion = upstreamVersion.FindString(pkg.Version)
		}
	}
	return parts, err
}
