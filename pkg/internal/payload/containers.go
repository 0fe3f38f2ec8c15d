package payload

import (
	"context"
	"encoding/json"
	"maps"
	"os"
	"path"
	"path/filepath"
	"slices"

	"imgbuild/pkg/internal/cache"
	"imgbuild/pkg/internal/container"
	"imgbuild/pkg/internal/progress"
	"imgbuild/pkg/nodeconfig"
)

// pauseTag is the one that the node's containerd config names.
const pauseTag = "3.10.1"

// etcdTag tells the true version, because kubeadm picks etcd's flags by it.
func etcdTag(parts Parts) string { return parts.EtcdVersion + "-0" }

// containers adds container images to a payload.
type containers struct {
	store   *cache.Cache
	display *progress.Display
	payload *Payload
}

func (c containers) addAll(ctx context.Context, request Request, programs map[string]string) error {
	pause := clusterImage(request, "pause", pauseTag, request.Parts.Pause)
	pause.Entrypoint = append(pause.Entrypoint, "-P") // catatonit then does what pause does
	specs := []container.Spec{pause}
	for _, name := range podPrograms[request.Role] {
		specs = append(specs, clusterImage(request, name, "v"+request.Lock.Kubernetes.Version, programs[name]))
	}
	if request.Role == nodeconfig.ControlPlane {
		specs = append(specs, clusterImage(request, "etcd", etcdTag(request.Parts), request.Parts.Etcd))
	}
	for _, spec := range specs {
		err := c.add(ctx, spec.Name, cache.KeyOf(spec), func(dir string) (nodeconfig.Container, error) {
			return container.Assemble(spec, dir)
		})
		if err != nil {
			return err
		}
	}
	// A lock that fits the blueprint has its containers in the same order.
	for index, pinned := range request.Lock.Containers {
		err := c.add(ctx, pinned.Name, cache.KeyOf(pinned), func(dir string) (nodeconfig.Container, error) {
			return container.Export(ctx, c.store, request.Blueprint.Containers[index], pinned, request.Lock.Arch, dir)
		})
		if err != nil {
			return err
		}
	}
	return nil
}

func clusterImage(request Request, name, tag, program string) container.Spec {
	entrypoint := "/usr/local/bin/" + name
	spec := container.Spec{
		Name: nodeconfig.ImageRepository + "/" + name + ":" + tag, Arch: request.Lock.Arch, Created: request.Lock.Created,
		Entrypoint: []string{entrypoint}, Files: []container.File{{Path: entrypoint, Source: program}},
	}
	for _, library := range slices.Sorted(maps.Keys(request.Parts.Libraries)) {
		spec.Files = append(spec.Files, container.File{Path: library, Source: request.Parts.Libraries[library]})
	}
	return spec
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
			description, err := json.Marshal(image)
			if err != nil {
				return err
			}
			return os.WriteFile(filepath.Join(dir, descriptionFile), description, 0o644)
		})
	})
	if err != nil {
		return err
	}
	description, err := os.ReadFile(filepath.Join(dir, descriptionFile))
	if err != nil {
		return err
	}
	var image nodeconfig.Container
	if err := json.Unmarshal(description, &image); err != nil {
		return err
	}
	c.payload.Image.Containers = append(c.payload.Image.Containers, image)
	c.payload.Files = append(c.payload.Files,
		File{Path: path.Join(nodeconfig.ContainerDir, image.File), Source: filepath.Join(dir, image.File), Digest: image.Digest})
	return nil
}
