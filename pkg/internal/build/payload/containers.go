package payload

import (
	"cmp"
	"context"
	"path"
	"path/filepath"
	"slices"

	"imgbuild/internal/sys/jsonfile"
	"imgbuild/internal/text/problem"
	"imgbuild/pkg/internal/build/container"
	"imgbuild/pkg/internal/cache"
	"imgbuild/pkg/internal/progress"
	"imgbuild/pkg/nodeconfig"
)

// containers adds container images to a payload.
type containers struct {
	store   *cache.Cache
	display *progress.Display
	payload *Payload
}

func (c containers) addAll(ctx context.Context, request Request, programs map[string]string) error {
	for _, image := range clusterImages(request, programs) {
		spec, err := image.spec(request)
		if err != nil {
			return err
		}
		key, err := spec.Key(c.store)
		if err != nil {
			return err
		}
		err = c.add(ctx, spec.Name, key, func(dir string) (nodeconfig.Container, error) { return container.Assemble(spec, dir) })
		if err != nil {
			return err
		}
	}
	// A lock that fits the blueprint has its containers in the same order.
	for index, pinned := range request.Lock.Containers {
		// Two spellings can be one name, and a node has room for one image of each.
		if slices.ContainsFunc(c.payload.Image.Containers, func(other nodeconfig.Container) bool { return other.Name == pinned.Name }) {
			wanted := request.Blueprint.Containers[index]
			file, line := request.Blueprint.Where("containers", cmp.Or(wanted.Name, wanted.Source))
			return problem.Problem{File: file, Line: line, Field: "containers",
				Cause: "the OS already has an image named " + pinned.Name, Remedy: "give this one another name, or remove it"}
		}
		pinned = container.WithoutSharedTag(pinned, request.Lock.Containers)
		err := c.add(ctx, pinned.Name, cache.KeyOf(pinned), func(dir string) (nodeconfig.Container, error) {
			return container.Export(ctx, c.store, request.Blueprint.Containers[index], pinned, request.Lock.Arch, dir)
		})
		if err != nil {
			return err
		}
	}
	return nil
}

// add has write make the archive, unless the cache has it.
func (c containers) add(ctx context.Context, name string, key cache.Key, write func(dir string) (nodeconfig.Container, error)) error {
	const descriptionFile = "container.json"
	dir, err := c.store.Entry(ctx, "containers", key, func(dir string) error {
		return c.display.Step("Packing "+name, func() error {
			image, err := write(dir)
			if err != nil {
				return err
			}
			return jsonfile.Write(filepath.Join(dir, descriptionFile), image, 0o644)
		})
	})
	if err != nil {
		return err
	}
	var image nodeconfig.Container
	if err := jsonfile.Read(filepath.Join(dir, descriptionFile), &image); err != nil {
		return err
	}
	c.payload.Image.Containers = append(c.payload.Image.Containers, image)
	c.payload.Files = append(c.payload.Files,
		File{Path: path.Join(nodeconfig.ContainerDir, image.File), Source: filepath.Join(dir, image.File), Digest: image.Digest})
	return nil
}
