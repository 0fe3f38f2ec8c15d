package container

import (
	"archive/tar"
	"bufio"
	"compress/gzip"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"os"
	"path"
	"path/filepath"
	"regexp"
	"slices"
	"strings"

	"github.com/google/go-containerregistry/pkg/name"
	v1 "github.com/google/go-containerregistry/pkg/v1"
	"github.com/google/go-containerregistry/pkg/v1/layout"
	"github.com/google/go-containerregistry/pkg/v1/tarball"
	"github.com/google/go-containerregistry/pkg/v1/types"
)

// layoutFilePattern matches all that is taken from an OCI archive, so no path in one can
// lead out of the folder that it is unpacked in.
var layoutFilePattern = regexp.MustCompile(`^(index\.json|blobs/sha256/[0-9a-f]{64})$`)

// fromLocal stores the image at location, which is PATH or PATH:NAME, as for skopeo.
func (im importer) fromLocal(ctx context.Context, kind, location string) (imported, error) {
	file, tag := location, ""
	if _, err := os.Stat(location); err != nil {
		file, tag, _ = strings.Cut(location, ":")
	}
	info, err := os.Stat(file)
	switch {
	case err != nil:
		return imported{}, fmt.Errorf("cannot read %s (%w): check the path", file, errors.Unwrap(err))
	case kind == "oci" && info.IsDir():
		return im.fromLayout(ctx, file, tag)
	case kind == "oci" || !info.Mode().IsRegular():
		return imported{}, errors.New("it is the wrong kind of file: use oci: for a folder, and oci-archive: or docker-archive: for a tar file")
	case kind == "docker-archive":
		return im.fromDockerArchive(ctx, file, tag)
	}
	dir, remove, err := im.cache.Scratch()
	if err != nil {
		return imported{}, err
	}
	defer remove()
	if err := unpackLayout(ctx, file, dir); err != nil {
		return imported{}, err
	}
	return im.fromLayout(ctx, dir, tag)
}

func (im importer) fromLayout(ctx context.Context, dir, tag string) (imported, error) {
	if _, err := readSmallFile(filepath.Join(dir, "index.json")); err != nil {
		return imported{}, errors.New("it has no readable index.json: use an OCI layout, or docker-archive: for what 'docker save' writes")
	}
	index, err := layout.ImageIndexFromPath(dir)
	if err != nil {
		return imported{}, err
	}
	manifest, err := index.IndexManifest()
	if err != nil {
		return imported{}, fmt.Errorf("its index.json is damaged (%w): make it again", err)
	}
	entries, err := entriesTagged(manifest.Manifests, tag)
	if err != nil {
		return imported{}, err
	}
	image, err := im.choose(index, entries)
	if err != nil {
		return imported{}, err
	}
	digest, err := im.storeImage(ctx, image)
	return imported{digest, fullNameOf(entries[0])}, err
}

// entriesTagged returns the entries of one image: several if it has several platforms.
func entriesTagged(all []v1.Descriptor, tag string) ([]v1.Descriptor, error) {
	var entries []v1.Descriptor
	var tags []string
	for _, entry := range all {
		own := entry.Annotations[ociNameAnnotation]
		if own != "" && !slices.Contains(tags, own) {
			tags = append(tags, own)
		}
		if tag == "" || tag == own || tag == fullNameOf(entry) {
			entries = append(entries, entry)
		}
	}
	if len(entries) == 0 {
		return nil, fmt.Errorf("it holds no such image: its names are %q", tags)
	}
	for _, entry := range entries {
		first := entries[0]
		if entry.Digest != first.Digest && (entry.Platform == nil || first.Platform == nil || entry.Platform.Equals(*first.Platform)) {
			return nil, fmt.Errorf("it holds several images: add a colon and one of the names %q to the source", tags)
		}
	}
	return entries, nil
}

func fullNameOf(entry v1.Descriptor) string {
	if name := entry.Annotations[containerdNameAnnotation]; name != "" {
		return name
	}
	// This one is often a bare tag.
	if name := entry.Annotations[ociNameAnnotation]; strings.ContainsAny(name, "/:") {
		return name
	}
	return ""
}

// fromDockerArchive makes a manifest, as the archive has none. Its layers are not
// compressed, so the digest does not depend on a compressor's version.
func (im importer) fromDockerArchive(ctx context.Context, file, tag string) (imported, error) {
	image, ownName, err := openDockerArchive(func() (io.ReadCloser, error) { return openTar(ctx, file) }, tag)
	if err != nil {
		return imported{}, err
	}
	stored, config, err := im.storeConfig(image, "")
	if err != nil {
		return imported{}, err
	}
	var layers []v1.Descriptor
	room := int64(maxImageSize)
	for _, digest := range config.RootFS.DiffIDs {
		layer, err := image.LayerByDiffID(digest)
		if err != nil {
			return imported{}, err
		}
		size, err := im.storeLayer(ctx, digest, room, layer.Uncompressed)
		if err != nil {
			return imported{}, err
		}
		room -= size
		layers = append(layers, v1.Descriptor{MediaType: types.OCIUncompressedLayer, Digest: digest, Size: size})
	}
	manifest, err := json.Marshal(ociManifest(stored, layers...))
	if err != nil {
		return imported{}, err
	}
	stored, err = im.storeBytes(manifest, "")
	return imported{stored.Digest, ownName}, err
}

func openDockerArchive(open tarball.Opener, tag string) (image v1.Image, ownName string, err error) {
	contents, err := tarball.LoadManifest(open)
	if err != nil || len(contents) == 0 {
		return nil, "", errors.New("it is damaged, or not what 'docker save' writes: save it again, or try oci-archive")
	}
	var chosen *name.Tag
	if tag != "" {
		parsed, err := name.NewTag(tag)
		if err != nil {
			return nil, "", err
		}
		chosen, ownName = &parsed, tag
	} else if len(contents) > 1 {
		return nil, "", errors.New("it holds several images: add a colon and the name of one to the source")
	} else if len(contents[0].RepoTags) > 0 {
		ownName = contents[0].RepoTags[0]
	}
	if image, err = tarball.Image(open, chosen); err != nil {
		return nil, "", err
	}
	// The library pairs the two lists without comparing their lengths.
	config, err := image.ConfigFile()
	if err != nil || !slices.ContainsFunc(contents, func(d tarball.Descriptor) bool { return len(d.Layers) == len(config.RootFS.DiffIDs) }) {
		return nil, "", errors.New("its config is damaged: save it again")
	}
	return image, ownName, nil
}

// openTar opens a tar file that may be compressed with gzip.
func openTar(ctx context.Context, path string) (io.ReadCloser, error) {
	file, err := os.Open(path)
	if err != nil {
		return nil, err
	}
	buffered := bufio.NewReader(file)
	var content io.Reader = buffered
	if magic, _ := buffered.Peek(2); string(magic) == "\x1f\x8b" {
		if content, err = gzip.NewReader(buffered); err != nil {
			_ = file.Close()
			return nil, err
		}
	}
	return struct {
		io.Reader
		io.Closer
	}{contextReader{ctx, content}, file}, nil
}

func unpackLayout(ctx context.Context, file, dir string) error {
	content, err := openTar(ctx, file)
	if err != nil {
		return err
	}
	defer content.Close()
	if err := os.MkdirAll(filepath.Join(dir, "blobs", "sha256"), 0o755); err != nil {
		return err
	}
	room := int64(maxImageSize)
	for archive := tar.NewReader(content); ; {
		header, err := archive.Next()
		if errors.Is(err, io.EOF) {
			return nil
		}
		if err != nil {
			return fmt.Errorf("it is not a whole tar file (%w): make it again", err)
		}
		if header.Size > room {
			return errTooLarge
		}
		room -= header.Size
		if name := path.Clean(header.Name); header.Typeflag == tar.TypeReg && layoutFilePattern.MatchString(name) {
			if err := writeFile(filepath.Join(dir, name), archive); err != nil {
				return fmt.Errorf("cannot unpack it: %w", err)
			}
		}
	}
}

func writeFile(path string, content io.Reader) error {
	file, err := os.Create(path)
	if err != nil {
		return err
	}
	_, err = io.Copy(file, content)
	return errors.Join(err, file.Close())
}
