package container

import (
	"archive/tar"
	"context"
	"errors"
	"fmt"
	"io"
	"maps"
	"os"
	"path"
	"slices"
	"time"

	v1 "github.com/google/go-containerregistry/pkg/v1"
	"github.com/google/go-containerregistry/pkg/v1/types"

	"imgbuild/internal/sys/fileio"
	"imgbuild/internal/text/problem"
	"imgbuild/pkg/internal/build/lock"
	"imgbuild/pkg/internal/cache"
	"imgbuild/pkg/nodeconfig"
)

const defaultPath = "PATH=/usr/local/sbin:/usr/local/bin:/usr/sbin:/usr/bin:/sbin:/bin"

// Spec describes an image.
type Spec struct {
	Name string
	// Arch is Go's name for it, such as amd64.
	Arch string
	// Created is the image's only timestamp.
	Created    time.Time
	Entrypoint []string
	// Layers start at the bottom. A node unpacks once what several images start with.
	Layers [][]File
}

// File is a program or something that one needs. It gets mode 0755 and belongs to root.
type File struct {
	// Path is its place in the image.
	Path string
	// Source is the file to copy. A symbolic link is followed.
	Source string
	// Link is the target of a symbolic link, which has no Source.
	Link string
}

// Assemble writes images as one OCI archive in dir. The same specs and file contents give the same
// bytes. Layers are not compressed: the medium is, and a node imports them faster.
func Assemble(dir string, specs ...Spec) ([]nodeconfig.Container, error) {
	var images []archived
	known := layers{}
	for _, spec := range specs {
		image, err := assemble(spec, known)
		if err != nil {
			return nil, fmt.Errorf("cannot assemble the container image %s: %w", spec.Name, err)
		}
		images = append(images, image)
	}
	return writeArchive(dir, images...)
}

// layers saves reading a large program again for each image that has it.
type layers map[cache.Key]blob

func (l layers) of(files []File, created time.Time) (blob, error) {
	key := cache.KeyOf(struct {
		Files   []File
		Created time.Time
	}{files, created})
	if layer, found := l[key]; found {
		return layer, nil
	}
	tree, err := treeOf(files)
	if err != nil {
		return blob{}, err
	}
	l[key], err = newBlob(types.OCIUncompressedLayer, func(w io.Writer) error { return writeLayer(w, tree, created) })
	return l[key], err
}

func assemble(spec Spec, known layers) (archived, error) {
	name, err := parseName(spec.Name)
	if err != nil {
		return archived{}, err
	}
	created := time.Unix(max(0, spec.Created.Unix()), 0).UTC()
	var blobs []blob
	var descriptors []v1.Descriptor
	var diffIDs []v1.Hash
	for _, files := range spec.Layers {
		layer, err := known.of(files, created)
		if err != nil {
			return archived{}, err
		}
		blobs, descriptors, diffIDs = append(blobs, layer), append(descriptors, layer.Descriptor), append(diffIDs, layer.Digest)
	}
	config, err := jsonBlob(types.OCIConfigJSON, v1.ConfigFile{
		Architecture: spec.Arch,
		OS:           "linux",
		Created:      v1.Time{Time: created},
		Config:       v1.Config{Entrypoint: spec.Entrypoint, Env: []string{defaultPath}, WorkingDir: "/"},
		RootFS:       v1.RootFS{Type: "layers", DiffIDs: diffIDs},
	})
	if err != nil {
		return archived{}, err
	}
	manifest, err := jsonBlob(types.OCIManifestSchema1, ociManifest(config.Descriptor, descriptors...))
	return archived{name: name.String(), manifest: manifest, parts: append([]blob{config}, blobs...)}, err
}

func ociManifest(config v1.Descriptor, layers ...v1.Descriptor) v1.Manifest {
	return v1.Manifest{SchemaVersion: 2, MediaType: types.OCIManifestSchema1, Config: config, Layers: layers}
}

// treeOf has each absolute path in the layer. A directory has neither Source nor Link.
func treeOf(files []File) (map[string]File, error) {
	tree := map[string]File{"/tmp": {}}
	for _, file := range files {
		if file.Source == "" && file.Link == "" {
			return nil, fmt.Errorf("%s has no source", file.Path)
		}
		content := File{Source: file.Source, Link: file.Link}
		for name := path.Join("/", file.Path); name != "/"; name, content = path.Dir(name), (File{}) {
			if earlier, taken := tree[name]; taken && earlier != content {
				return nil, fmt.Errorf("two different things are to be at %s", name)
			}
			tree[name] = content
		}
	}
	return tree, nil
}

func writeLayer(w io.Writer, tree map[string]File, created time.Time) error {
	layer := tar.NewWriter(w)
	for _, name := range slices.Sorted(maps.Keys(tree)) {
		header := &tar.Header{Name: name[1:], Mode: 0o755, ModTime: created}
		if name == "/tmp" {
			header.Mode = 0o1777
		}
		if err := addToLayer(layer, header, tree[name]); err != nil {
			return err
		}
	}
	return layer.Close()
}

func addToLayer(layer *tar.Writer, header *tar.Header, file File) error {
	source := file.Source
	if file.Link != "" {
		header.Typeflag, header.Linkname = tar.TypeSymlink, file.Link
		return layer.WriteHeader(header)
	}
	if source == "" {
		header.Typeflag, header.Name = tar.TypeDir, header.Name+"/"
		return layer.WriteHeader(header)
	}
	info, err := os.Stat(source)
	if err != nil {
		return err
	}
	if !info.Mode().IsRegular() {
		return fmt.Errorf("%s is not a regular file", source)
	}
	header.Typeflag, header.Size = tar.TypeReg, info.Size()
	if err := layer.WriteHeader(header); err != nil {
		return err
	}
	return fileio.CopyTo(layer, source)
}

// Blobs returns the SHA-256 of each part of a locked image, or nil if the cache lacks one.
func Blobs(ctx context.Context, c *cache.Cache, locked lock.Container) (digests []string, err error) {
	digest, err := v1.NewHash(locked.Digest)
	if err != nil {
		return nil, problem.Errorf("the lock has no valid digest for %s", locked.Name).WithRemedy("run 'imgbuild lock --update'")
	}
	parts, err := cachedImage(ctx, c, digest)
	if errors.Is(err, errNotCached) {
		return nil, nil
	}
	for _, part := range parts {
		digests = append(digests, part.Digest.Hex)
	}
	return digests, err
}
