package build

import (
	"cmp"
	"context"
	"fmt"
	"os"
	"path/filepath"

	"imgbuild/internal/api/clusterspec"
	"imgbuild/internal/sys/filesum"
	"imgbuild/pkg/blueprint"
	"imgbuild/pkg/internal/build/container"
	"imgbuild/pkg/internal/build/lock"
	"imgbuild/pkg/internal/cache"
	"imgbuild/pkg/internal/cluster/clusterdir"
	"imgbuild/pkg/internal/progress"
	"imgbuild/pkg/nodeconfig"
)

// ExportImages writes an archive into dir for each container image that the cluster directory or the blueprint names.
func ExportImages(ctx context.Context, store *cache.Cache, source Source, dir string, display *progress.Display) ([]clusterspec.Image, error) {
	bp, err := blueprint.Load(nodeconfig.Worker, source.Blueprint)
	if err != nil {
		return nil, err
	}
	cluster, err := clusterdir.Open(source.Cluster)
	if err != nil {
		return nil, err
	}
	named, err := cluster.Images()
	if err != nil {
		return nil, err
	}
	addImages(bp, named)
	registries, pinned := cluster.Registries(), make([]lock.Container, len(bp.Containers))
	for i, wanted := range bp.Containers {
		err := display.Step("Fetching "+cmp.Or(wanted.Name, wanted.Source), func() (err error) {
			pinned[i], err = container.Resolve(ctx, store, wanted, arch, registries...)
			return err
		})
		if err != nil {
			return nil, fmt.Errorf("%w\nFor an image from a file, name it under [[containers]] in a --blueprint. If the site has all images, give --no-images", err)
		}
	}
	images := make([]clusterspec.Image, len(pinned))
	for i, wanted := range bp.Containers {
		image := &images[i]
		if image.Container, err = container.Export(ctx, store, wanted, container.WithoutSharedTag(pinned[i], pinned), arch, dir, registries...); err != nil {
			return nil, err
		}
		info, err := os.Stat(filepath.Join(dir, image.File))
		if err != nil {
			return nil, err
		}
		image.Size = info.Size()
		if image.SHA256, err = filesum.OfFile(ctx, filepath.Join(dir, image.File)); err != nil {
			return nil, err
		}
	}
	return images, nil
}
