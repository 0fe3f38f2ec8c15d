package container

import (
	"bytes"
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"os"
	"strings"

	v1 "github.com/google/go-containerregistry/pkg/v1"
	"github.com/google/go-containerregistry/pkg/v1/types"

	"imgbuild/internal/api/clusterspec"
	"imgbuild/internal/sys/fileio"
	"imgbuild/internal/text/problem"
	"imgbuild/pkg/blueprint"
	"imgbuild/pkg/internal/build/lock"
	"imgbuild/pkg/internal/cache"
	"imgbuild/pkg/nodeconfig"
)

// Resolve stores a blueprint's container image in the cache and pins its manifest for
// linux and arch, which is Go's name for the architecture.
func Resolve(ctx context.Context, c *cache.Cache, wanted blueprint.Container, arch string, registries ...clusterspec.Registry) (lock.Container, error) {
	return ResolveIn(ctx, c, wanted, "", arch, registries...)
}

// ResolveIn is Resolve, but asks a registry for the list of platforms with that digest, if one is given.
func ResolveIn(ctx context.Context, c *cache.Cache, wanted blueprint.Container, index, arch string, registries ...clusterspec.Registry) (lock.Container, error) {
	if IsLocal(wanted.Source) && wanted.Name == "" {
		return lock.Container{}, failure(wanted, problem.New("it has no name", "set containers.name to the one that pods use"))
	}
	name, err := parseName(cmp.Or(wanted.Name, wanted.Source))
	if err != nil {
		return lock.Container{}, failure(wanted, err)
	}
	found, err := importer{c, arch, registries}.from(ctx, wanted, index)
	if err != nil {
		return lock.Container{}, failure(wanted, err)
	}
	return lock.Container{
		Name: name.String(), Digest: found.manifest.String(), Index: found.index, Tag: displacedTag(cmp.Or(wanted.Name, wanted.Source)),
	}, nil
}

// Export writes the locked image as an OCI archive in dir. It goes to the image's source
// only if the cache lacks a part of it.
func Export(ctx context.Context, c *cache.Cache, wanted blueprint.Container, locked lock.Container, arch, dir string, registries ...clusterspec.Registry,
) (nodeconfig.Container, error) {
	result, err := importer{c, arch, registries}.export(ctx, wanted, locked, dir)
	if err != nil {
		return nodeconfig.Container{}, failure(wanted, err)
	}
	return result, nil
}

func (im importer) export(ctx context.Context, wanted blueprint.Container, locked lock.Container, dir string) (nodeconfig.Container, error) {
	name, nameErr := parseName(locked.Name)
	digest, err := v1.NewHash(locked.Digest)
	aliases, aliasErr := Aliases(locked)
	if nameErr != nil || err != nil || aliasErr != nil {
		return nodeconfig.Container{}, problem.New("the lock has no valid name and digest for it", "run 'imgbuild lock --update'")
	}
	blobs, err := cachedImage(ctx, im.cache, digest)
	if errors.Is(err, errNotCached) {
		var found digests
		if found, err = im.from(ctx, wanted, locked.Digest); err != nil {
			return nodeconfig.Container{}, err
		}
		if found.manifest != digest {
			return nodeconfig.Container{}, problem.Errorf("its digest is %s, and the lock says %s", found.manifest, digest).
				WithRemedy("if you trust the change, run 'imgbuild lock --update'")
		}
		blobs, err = cachedImage(ctx, im.cache, digest)
	}
	if err != nil {
		return nodeconfig.Container{}, err
	}
	written, err := writeArchive(dir, archived{name: name.String(), aliases: aliases, manifest: blobs[0], parts: blobs[1:]})
	if err != nil {
		return nodeconfig.Container{}, err
	}
	return written[0], nil
}

func failure(wanted blueprint.Container, err error) error {
	return fmt.Errorf("container %s: %w", wanted.Source, err)
}

var errNotCached = errors.New("a part of it is missing from the cache")

// cachedImage returns an image's blobs, with the manifest first.
func cachedImage(ctx context.Context, c *cache.Cache, digest v1.Hash) ([]blob, error) {
	path, ok := c.Blob(digest.Hex)
	if !ok {
		return nil, errNotCached
	}
	data, err := readSmallFile(path)
	if err != nil {
		return nil, err
	}
	manifest, err := v1.ParseManifest(bytes.NewReader(data))
	if err != nil {
		return nil, problem.Errorf("the lock's digest is not that of a manifest (%w)", err).WithRemedy("run 'imgbuild lock --update'")
	}
	own := v1.Descriptor{MediaType: cmp.Or(manifest.MediaType, types.OCIManifestSchema1), Digest: digest, Size: int64(len(data))}
	var blobs []blob
	for _, part := range append([]v1.Descriptor{own, manifest.Config}, manifest.Layers...) {
		path, ok := c.Blob(part.Digest.Hex)
		if !ok {
			return nil, errNotCached
		}
		blobs = append(blobs, blob{part, func(w io.Writer) error { return cmp.Or(ctx.Err(), fileio.CopyTo(w, path)) }})
	}
	return blobs, nil
}

func readSmallFile(path string) ([]byte, error) {
	if info, err := os.Stat(path); err == nil && (!info.Mode().IsRegular() || info.Size() > maxMetadataSize) {
		return nil, fmt.Errorf("%s is not a file of at most %d MiB", path, maxMetadataSize>>20)
	}
	return os.ReadFile(path)
}

// from stores an image and returns its digest. A registry is asked for lockedDigest, if
// that is set, because the tag may have moved.
func (im importer) from(ctx context.Context, wanted blueprint.Container, lockedDigest string) (digests, error) {
	if IsLocal(wanted.Source) {
		kind, path, _ := strings.Cut(wanted.Source, ":")
		return im.fromLocal(ctx, kind, path, wanted.Name)
	}
	return im.fromRegistry(ctx, wanted, lockedDigest)
}

// IsLocal holds for a source on this machine.
func IsLocal(source string) bool {
	kind, _, _ := strings.Cut(source, ":")
	return kind == "oci" || kind == "oci-archive" || kind == "docker-archive"
}
