package debian

import (
	"context"
	"errors"
	"os"
	"path/filepath"
)

// Tools returns the tree that sandboxes take their programs and boot loaders from.
func (b *Builder) Tools(ctx context.Context) (string, error) {
	return b.unpackStage(ctx, "tools", "Unpacking the build tools", b.Lock.Debian.Tools, fillTools)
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
