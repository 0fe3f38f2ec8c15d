package payload

import (
	"cmp"
	"context"
	"path"
	"path/filepath"
	"slices"
	"strings"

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

func (c containers) addAll(ctx context.Context, request Request) error {
	for _, group := range clusterImages(request) {
		if err := c.addAssembled(ctx, group, request); err != nil {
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
		err := c.add(ctx, pinned.Name, cache.KeyOf(pinned), func(dir string) ([]nodeconfig.Container, error) {
			image, err := container.Export(ctx, c.store, request.Blueprint.Containers[index], pinned, request.Lock.Arch, dir, request.Registries...)
			return []nodeconfig.Container{image}, err
		})
		if err != nil {
			return err
		}
	}
	return nil
}

func (c containers) addAssembled(ctx context.Context, group []clusterImage, request Request) error {
	specs, err := specsOf(group, request)
	if err != nil {
		return err
	}
	keys, names := make([]cache.Key, len(specs)), make([]string, len(specs))
	for i, spec := range specs {
		if keys[i], err = spec.Key(c.store); err != nil {
			return err
		}
		names[i] = group[i].name
	}
	return c.add(ctx, strings.Join(names, ", "), cache.KeyOf(keys), func(dir string) ([]nodeconfig.Container, error) { return container.Assemble(dir, specs...) })
}

// add has write make one archive, unless the cache has it.
func (c containers) add(ctx context.Context, name string, key cache.Key, write func(dir string) ([]nodeconfig.Container, error)) error {
	const descriptionFile = "containers.json"
	dir, err := c.store.Entry(ctx, "containers", key, func(dir string) error {
		return c.display.Step("Packing "+name, func() error {
			images, err := write(dir)
			if err != nil {
				return err
			}
			return jsonfile.Write(filepath.Join(dir, descriptionFile), images, 0o644)
		})
	})
	if err != nil {
		return err
	}
	var images []nodeconfig.Container
	if err := jsonfile.Read(filepath.Join(dir, descriptionFile), &images); err != nil {
		return err
	}
	archive := images[0].File
	c.payload.Image.Containers = append(c.payload.Image.Containers, images...)
	c.payload.Files = append(c.payload.Files,
		File{Path: path.Join(nodeconfig.ContainerDir, archive), Source: filepath.Join(dir, archive), Digest: string(cache.KeyOf(images))})
	return nil
}
