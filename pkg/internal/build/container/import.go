package container

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"io"
	"os"
	"slices"
	"strings"

	v1 "github.com/google/go-containerregistry/pkg/v1"
	"github.com/google/go-containerregistry/pkg/v1/types"

	"imgbuild/internal/api/clusterspec"
	"imgbuild/internal/text/problem"
	"imgbuild/pkg/internal/cache"
)

const (
	maxImageSize    = 16 << 30
	maxMetadataSize = 16 << 20
	// maxIndexes bounds the search of indexes that hold indexes.
	maxIndexes = 16
)

var errTooLarge = problem.Errorf("it is larger than the limit of %d GiB", maxImageSize>>30).WithRemedy("let the nodes pull it")

// importer copies images for one architecture into the cache.
type importer struct {
	cache *cache.Cache
	arch  string
	// registries are those of the cluster that the image is for.
	registries []clusterspec.Registry
}

// choose returns the image for the platform among entries, which are those of index.
func (im importer) choose(index v1.ImageIndex, entries []v1.Descriptor) (v1.Image, error) {
	var offered []string
	for range maxIndexes {
		var nested *v1.Descriptor
		for _, entry := range entries {
			switch {
			case entry.Platform != nil && !im.suits(*entry.Platform):
				if entry.Platform.OS != "unknown" { // an attestation
					offered = append(offered, entry.Platform.String())
				}
			case entry.MediaType.IsImage():
				return index.Image(entry.Digest)
			case entry.MediaType.IsIndex() && nested == nil:
				nested = &entry
			}
		}
		if nested == nil {
			break
		}
		var err error
		if index, err = index.ImageIndex(nested.Digest); err != nil {
			return nil, err
		}
		manifest, err := index.IndexManifest()
		if err != nil {
			return nil, err
		}
		entries = manifest.Manifests
	}
	return nil, im.wrongPlatform(offered...)
}

// suits accepts only the variants that every CPU of the architecture runs.
func (im importer) suits(platform v1.Platform) bool {
	return platform.OS == "linux" && platform.Architecture == im.arch && slices.Contains([]string{"", "v1", "v8"}, platform.Variant)
}

func (im importer) wrongPlatform(offered ...string) error {
	if len(offered) == 0 {
		return problem.New("it holds no container image", "check the source")
	}
	return problem.Errorf("%w %s", ErrOtherPlatform, strings.Join(offered, ", ")).WithRemedy("use an image for linux/%s", im.arch)
}

// ErrOtherPlatform is in the error for an image that exists, but not for the wanted architecture.
var ErrOtherPlatform = errors.New("it is for")

// digests are the digests by which an image is published.
type digests struct {
	manifest v1.Hash
	// index is the digest of the list of platforms, if there is one.
	index string
}

// storeChosen stores the image that was chosen from what its source has at the top.
func (im importer) storeChosen(ctx context.Context, image v1.Image, top v1.Descriptor) (found digests, err error) {
	if top.MediaType.IsIndex() {
		found.index = top.Digest.String()
	}
	found.manifest, err = im.storeImage(ctx, image)
	return found, err
}

// storeImage keeps the image's own manifest, so that its digest stays the published one.
func (im importer) storeImage(ctx context.Context, image v1.Image) (v1.Hash, error) {
	raw, err := image.RawManifest()
	if err != nil {
		return v1.Hash{}, err
	}
	manifest, err := v1.ParseManifest(bytes.NewReader(raw))
	if err != nil {
		return v1.Hash{}, fmt.Errorf("its manifest is damaged: %w", err)
	}
	if !manifest.Config.MediaType.IsConfig() {
		return v1.Hash{}, problem.New("it is an artifact or a schema 1 image, which containerd does not run", "use an OCI or Docker image")
	}
	room := int64(maxImageSize)
	for _, layer := range manifest.Layers {
		if layer.Size < 0 || layer.Size > room {
			return v1.Hash{}, errTooLarge
		}
		room -= layer.Size
	}
	if manifest.Config.Size > maxMetadataSize {
		return v1.Hash{}, fmt.Errorf("its config is larger than the limit of %d MiB", maxMetadataSize>>20)
	}
	if _, _, err := im.storeConfig(image, manifest.Config.Digest.Hex); err != nil {
		return v1.Hash{}, err
	}
	for _, part := range manifest.Layers {
		layer, err := image.LayerByDigest(part.Digest)
		if err != nil {
			return v1.Hash{}, err
		}
		size, err := im.storeLayer(ctx, part.Digest, part.Size, layer.Compressed)
		if err != nil {
			return v1.Hash{}, err
		}
		if size != part.Size {
			return v1.Hash{}, problem.Errorf("its manifest gives a wrong size for layer %s", part.Digest).WithRemedy("make the image again")
		}
	}
	stored, err := im.storeBytes(raw, "")
	return stored.Digest, err
}

// storeConfig also checks the platform, which an index need not state.
func (im importer) storeConfig(image v1.Image, wantSHA256 string) (v1.Descriptor, *v1.ConfigFile, error) {
	raw, err := image.RawConfigFile()
	if err != nil {
		return v1.Descriptor{}, nil, err
	}
	config, err := v1.ParseConfigFile(bytes.NewReader(raw))
	if err != nil {
		return v1.Descriptor{}, nil, fmt.Errorf("its config is damaged: %w", err)
	}
	if config.OS != "linux" || config.Architecture != im.arch {
		return v1.Descriptor{}, nil, im.wrongPlatform(config.OS + "/" + config.Architecture)
	}
	stored, err := im.storeBytes(raw, wantSHA256)
	stored.MediaType = types.OCIConfigJSON
	return stored, config, err
}

func (im importer) storeBytes(data []byte, wantSHA256 string) (v1.Descriptor, error) {
	digest, err := im.cache.PutBlob(bytes.NewReader(data), wantSHA256)
	return v1.Descriptor{Digest: v1.Hash{Algorithm: "sha256", Hex: digest}, Size: int64(len(data))}, err
}

func (im importer) storeLayer(ctx context.Context, digest v1.Hash, limit int64, open func() (io.ReadCloser, error)) (size int64, err error) {
	path, ok := im.cache.Blob(digest.Hex)
	if !ok {
		content, err := open()
		if err != nil {
			return 0, unreadableLayer(digest, err)
		}
		defer content.Close()
		if _, err := im.cache.PutBlob(contextReader{ctx, io.LimitReader(content, limit+1)}, digest.Hex); err != nil {
			return 0, unreadableLayer(digest, err)
		}
		path, _ = im.cache.Blob(digest.Hex)
	}
	info, err := os.Stat(path)
	if err != nil {
		return 0, err
	}
	return info.Size(), nil
}

func unreadableLayer(digest v1.Hash, cause error) error {
	return problem.Errorf("cannot copy its layer %s (%w)", digest, cause).WithRemedy("try again, or save the image anew")
}

// contextReader lets Ctrl-C end the copying of a large local file.
type contextReader struct {
	ctx context.Context
	io.Reader
}

func (r contextReader) Read(p []byte) (int, error) {
	if err := r.ctx.Err(); err != nil {
		return 0, err
	}
	return r.Reader.Read(p)
}
