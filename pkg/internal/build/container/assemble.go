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

// Spec describes an image of one or two layers.
type Spec struct {
	Name string
	// Arch is Go's name for it, such as amd64.
	Arch string
	// Created is the image's only timestamp.
	Created    time.Time
	Entrypoint []string
	// Base is a layer beneath Files. A node unpacks it once for all images that have it.
	Base  []File
	Files []File
}

// File is a program or something that one needs. It gets mode 0755 and belongs to root.
type File struct {
	// Path is its place in the image.
	Path string
	// Source is the file to copy. A symbolic link is followed.
	Source string
}

func (s Spec) layers() [][]File {
	if len(s.Base) == 0 {
		return [][]File{s.Files}
	}
	return [][]File{s.Base, s.Files}
}

// Assemble writes the image as an OCI archive in dir. The same spec and file contents
// give the same bytes. Layers are not compressed: the medium is, and a node imports
// them faster.
func Assemble(spec Spec, dir string) (nodeconfig.Container, error) {
	result, err := assemble(spec, dir)
	if err != nil {
		return nodeconfig.Container{}, fmt.Errorf("cannot assemble the container image %s: %w", spec.Name, err)
	}
	return result, nil
}

func assemble(spec Spec, dir string) (nodeconfig.Container, error) {
	name, err := parseName(spec.Name)
	if err != nil {
		return nodeconfig.Container{}, err
	}
	created := time.Unix(max(0, spec.Created.Unix()), 0).UTC()
	var layers []blob
	var descriptors []v1.Descriptor
	var diffIDs []v1.Hash
	for _, files := range spec.layers() {
		tree, err := treeOf(files)
		if err != nil {
			return nodeconfig.Container{}, err
		}
		layer, err := newBlob(types.OCIUncompressedLayer, func(w io.Writer) error { return writeLayer(w, tree, created) })
		if err != nil {
			return nodeconfig.Container{}, err
		}
		layers, descriptors, diffIDs = append(layers, layer), append(descriptors, layer.Descriptor), append(diffIDs, layer.Digest)
	}
	config, err := jsonBlob(types.OCIConfigJSON, v1.ConfigFile{
		Architecture: spec.Arch,
		OS:           "linux",
		Created:      v1.Time{Time: created},
		Config:       v1.Config{Entrypoint: spec.Entrypoint, Env: []string{defaultPath}, WorkingDir: "/"},
		RootFS:       v1.RootFS{Type: "layers", DiffIDs: diffIDs},
	})
	if err != nil {
		return nodeconfig.Container{}, err
	}
	manifest, err := jsonBlob(types.OCIManifestSchema1, ociManifest(config.Descriptor, descriptors...))
	if err != nil {
		return nodeconfig.Container{}, err
	}
	return writeArchive(dir, name.String(), nil, manifest, append([]blob{config}, layers...))
}

func ociManifest(config v1.Descriptor, layers ...v1.Descriptor) v1.Manifest {
	return v1.Manifest{SchemaVersion: 2, MediaType: types.OCIManifestSchema1, Config: config, Layers: layers}
}

// treeOf maps each absolute path in the layer to its source, or to "" for a directory.
func treeOf(files []File) (map[string]string, error) {
	tree := map[string]string{"/tmp": ""}
	for _, file := range files {
		if file.Source == "" {
			return nil, fmt.Errorf("%s has no source", file.Path)
		}
		for name, source := path.Join("/", file.Path), file.Source; name != "/"; name, source = path.Dir(name), "" {
			if earlier, taken := tree[name]; taken && earlier != source {
				return nil, fmt.Errorf("two different things are to be at %s", name)
			}
			tree[name] = source
		}
	}
	return tree, nil
}

func writeLayer(w io.Writer, tree map[string]string, created time.Time) error {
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

func addToLayer(layer *tar.Writer, header *tar.Header, source string) error {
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
