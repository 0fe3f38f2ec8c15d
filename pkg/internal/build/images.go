package build

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"os"
	"path/filepath"

	"imgbuild/internal/api/clusterspec"
	"imgbuild/internal/osimage/cpuarch"
	"imgbuild/internal/sys/filesum"
	"imgbuild/pkg/blueprint"
	"imgbuild/pkg/internal/build/container"
	"imgbuild/pkg/internal/build/lock"
	"imgbuild/pkg/internal/cache"
	"imgbuild/pkg/internal/cluster/clusterdir"
	"imgbuild/pkg/internal/progress"
	"imgbuild/pkg/nodeconfig"
)

// ExportImages writes an archive into dir/ARCH for each container image that the cluster directory or the blueprint names.
// Unless an architecture is named, it takes each that an image has.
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
	if err := source.settleArchitecture(bp); err != nil {
		return nil, err
	}
	arches := cpuarch.Names
	if bp.Architecture != "" {
		arches = []string{bp.Arch()}
	}
	e := exporter{store, cluster.Registries(), bp.Containers}
	pins := map[string][]lock.Container{}
	for _, wanted := range bp.Containers {
		if err := display.Step("Fetching "+cmp.Or(wanted.Name, wanted.Source), func() error { return e.pin(ctx, wanted, arches, pins) }); err != nil {
			return nil, fmt.Errorf("%w\nFor an image from a file, name it under [[containers]] in a --blueprint. If the site has all images, give --no-images", err)
		}
	}
	var images []clusterspec.Image
	for _, arch := range arches {
		written, err := e.write(ctx, pins[arch], arch, dir)
		if err != nil {
			return nil, err
		}
		images = append(images, written...)
	}
	return images, nil
}

type exporter struct {
	store      *cache.Cache
	registries []clusterspec.Registry
	wanted     []blueprint.Container
}

// pin adds an entry for each architecture, which is empty if the image lacks that. It must have one of them.
func (e exporter) pin(ctx context.Context, wanted blueprint.Container, arches []string, pins map[string][]lock.Container) error {
	var lacking []error
	for _, arch := range arches {
		pinned, err := container.Resolve(ctx, e.store, wanted, arch, e.registries...)
		if errors.Is(err, container.ErrOtherPlatform) {
			lacking = append(lacking, err)
		} else if err != nil {
			return err
		}
		pins[arch] = append(pins[arch], pinned)
	}
	if len(lacking) == len(arches) {
		return lacking[0]
	}
	return nil
}

func (e exporter) write(ctx context.Context, pins []lock.Container, arch, dir string) (images []clusterspec.Image, err error) {
	if err := os.Mkdir(filepath.Join(dir, arch), 0o700); err != nil {
		return nil, err
	}
	for i, pinned := range pins {
		if pinned.Digest == "" {
			continue
		}
		image := clusterspec.Image{Arch: arch}
		image.Container, err = container.Export(ctx, e.store, e.wanted[i], container.WithoutSharedTag(pinned, pins), arch, filepath.Join(dir, arch), e.registries...)
		if err != nil {
			return nil, err
		}
		archive := filepath.Join(dir, arch, image.File)
		info, err := os.Stat(archive)
		if err != nil {
			return nil, err
		}
		image.Size = info.Size()
		if image.SHA256, err = filesum.OfFile(ctx, archive); err != nil {
			return nil, err
		}
		images = append(images, image)
	}
	return images, nil
}
