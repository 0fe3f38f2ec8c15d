package writer

import (
	"context"

	"imgbuild/internal/api/release"
	"imgbuild/pkg/internal/output"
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
	return bundle.Releases, s.writeTreeImage(ctx, kind, bundle.Size, func(tree string) error { return bundle.WriteFolder(ctx, tree) })
}
