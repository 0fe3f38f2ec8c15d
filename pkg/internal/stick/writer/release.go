package writer

import (
	"context"
	"os"
	"path/filepath"

	"imgbuild/internal/api/release"
	"imgbuild/internal/sys/atomicfile"
	"imgbuild/pkg/internal/build"
	"imgbuild/pkg/internal/cache"
	"imgbuild/pkg/internal/output"
	"imgbuild/pkg/internal/stick"
	"imgbuild/pkg/internal/upgrade/publish"
	"imgbuild/pkg/nodeconfig"
)

// WriteRelease writes the deltas of a release, and with whole all its files. The arguments are those of publish.Pack.
func (s Stick) WriteRelease(ctx context.Context, source release.Source, sequence int, role nodeconfig.Role, whole bool) ([]release.Release, error) {
	kind, err := kindOf(s.Path)
	if err == nil && kind == imageFile {
		err = s.prepare(s.Path, output.Content{Kind: output.ReleaseStick})
	}
	if err != nil {
		return nil, err
	}
	bundle, err := publish.Pack(ctx, source, sequence, role, whole)
	if err != nil {
		return nil, err
	}
	if kind == folder {
		return bundle.Releases, s.Display.Step("Copying the release", func() error { return bundle.WriteFolder(ctx, s.Path) })
	}
	return bundle.Releases, s.writeReleaseImage(ctx, bundle, kind)
}

func (s Stick) writeReleaseImage(ctx context.Context, bundle publish.Bundle, kind kind) error {
	store, err := cache.Open()
	if err != nil {
		return err
	}
	defer store.Close()
	toolsDir, err := build.Tools(ctx, store, "", s.Display)
	if err != nil {
		return err
	}
	scratch, remove, err := store.Scratch()
	if err != nil {
		return err
	}
	defer remove()
	var made string
	err = s.Display.Step("Making the stick's image", func() (err error) {
		tree := filepath.Join(scratch, "tree")
		if err = bundle.WriteFolder(ctx, tree); err == nil {
			made, err = stick.ImageOfTree(ctx, toolsDir, tree, bundle.Size, scratch)
		}
		return err
	})
	if err != nil {
		return err
	}
	file, err := os.Open(made)
	if err != nil {
		return err
	}
	defer file.Close()
	if kind == device {
		write, discard, err := s.openDevice(ctx, file)
		if err != nil {
			return err
		}
		defer discard()
		return write()
	}
	return atomicfile.WriteFrom(atomicfile.Follow(s.Path), file, 0o644)
}
