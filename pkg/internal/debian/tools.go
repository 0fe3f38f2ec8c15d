package debian

import (
	"context"
	"errors"
	"os"
	"path/filepath"

	"imgbuild/pkg/internal/cache"
	"imgbuild/pkg/internal/recipe"
)

// Tools returns the tree that sandboxes take their programs and boot loaders from.
func (b *Builder) Tools(ctx context.Context) (string, error) {
	key := stageKey{Recipe: recipe.Digest(sources, "tools.go", "unpack.go"), Packages: b.Lock.Debian.Tools}
	return b.Cache.Entry(ctx, "tools", cache.KeyOf(key), func(dir string) error {
		if err := b.unpackOnHost(ctx, "Unpacking the build tools", key.Packages, dir); err != nil {
			return err
		}
		// The little that the tools need of what their packages' scripts would do.
		return errors.Join(
			os.Symlink("mawk", filepath.Join(dir, "usr/bin/awk")),
			os.WriteFile(filepath.Join(dir, "etc/passwd"), []byte("root:x:0:0::/tmp:/bin/sh\n"), 0o644),
			os.WriteFile(filepath.Join(dir, "etc/group"), []byte("root:x:0:\n"), 0o644),
		)
	})
}
