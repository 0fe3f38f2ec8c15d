package container

import (
	"context"
	"io"
	"slices"

	v1 "github.com/google/go-containerregistry/pkg/v1"

	"imgbuild/internal/api/clusterspec"
	"imgbuild/internal/text/problem"
	"imgbuild/pkg/blueprint"
)

// ReadArtifact returns the one layer of that type from something that a registry keeps beside images.
func ReadArtifact(ctx context.Context, name, mediaType string, limit int64, registries []clusterspec.Registry) ([]byte, error) {
	found, done, err := lookUp(ctx, blueprint.Container{Source: name}, "", registries)
	if err != nil {
		return nil, err
	}
	defer done()
	artifact, err := found.Image()
	if err != nil {
		return nil, err
	}
	manifest, err := artifact.Manifest()
	if err != nil {
		return nil, err
	}
	i := slices.IndexFunc(manifest.Layers, func(layer v1.Descriptor) bool { return string(layer.MediaType) == mediaType && layer.Size <= limit })
	if i < 0 {
		return nil, problem.Errorf("it has no layer of the type %s, of at most %d MiB", mediaType, limit>>20).WithRemedy("check the name")
	}
	layer, err := artifact.LayerByDigest(manifest.Layers[i].Digest)
	if err != nil {
		return nil, err
	}
	content, err := layer.Compressed() // It checks the size and the digest.
	if err != nil {
		return nil, err
	}
	defer content.Close()
	return io.ReadAll(content)
}
