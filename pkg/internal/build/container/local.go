package container

import (
	"archive/tar"
	"bufio"
	"cmp"
	"compress/gzip"
	"context"
	"encoding/json"
	"errors"
	"io"
	"os"
	"path"
	"path/filepath"
	"regexp"
	"slices"

	"github.com/google/go-containerregistry/pkg/name"
	v1 "github.com/google/go-containerregistry/pkg/v1"
	"github.com/google/go-containerregistry/pkg/v1/layout"
	"github.com/google/go-containerregistry/pkg/v1/tarball"
	"github.com/google/go-containerregistry/pkg/v1/types"

	"imgbuild/internal/text/problem"
)

// layoutFilePattern matches all that is taken from an OCI archive, so no path in one can
// lead out of the folder that it is unpacked in.
var layoutFilePattern = regexp.MustCompile(`^(index\.json|blobs/sha256/[0-9a-f]{64})$`)

var errSeveralImages = problem.New("it holds several images", "set containers.name to the name of one, or save that one alone")

// fromLocal stores the image in a file or a folder. Of several, it takes the one called wantedName.
func (im importer) fromLocal(ctx context.Context, kind, file, wantedName string) (digests, error) {
	info, err := os.Stat(file)
	switch {
	case err != nil:
		return digests{}, problem.Errorf("cannot read %s (%w)", file, errors.Unwrap(err)).WithRemedy("check the path")
	case kind == "oci" && info.IsDir():
		return im.fromLayout(ctx, file, wantedName)
	case kind == "oci" || !info.Mode().IsRegular():
		return digests{}, problem.New("it is the wrong kind of file", "use oci: for a folder, and oci-archive: or docker-archive: for a tar file")
	case kind == "docker-archive":
		manifest, err := im.fromDockerArchive(ctx, file, wantedName)
		return digests{manifest: manifest}, err
	}
	dir, remove, err := im.cache.Scratch()
	if err != nil {
		return digests{}, err
	}
	defer remove()
	if err := unpackLayout(ctx, file, dir); err != nil {
		return digests{}, err
	}
	return im.fromLayout(ctx, dir, wantedName)
}

func (im importer) fromLayout(ctx context.Context, dir, wantedName string) (digests, error) {
	if _, err := readSmallFile(filepath.Join(dir, "index.json")); err != nil {
		return digests{}, problem.New("it has no readable index.json", "use an OCI layout, or docker-archive: for what 'docker save' writes")
	}
	index, err := layout.ImageIndexFromPath(dir)
	if err != nil {
		return digests{}, err
	}
	manifest, err := index.IndexManifest()
	if err != nil {
		return digests{}, problem.Errorf("its index.json is damaged (%w)", err).WithRemedy("make it again")
	}
	entries, err := entriesNamed(manifest.Manifests, wantedName)
	if err != nil {
		return digests{}, err
	}
	image, err := im.choose(index, entries)
	if err != nil {
		return digests{}, err
	}
	return im.storeChosen(ctx, image, entries[0])
}

// entriesNamed returns the entries of one image: several if it has several platforms.
func entriesNamed(all []v1.Descriptor, wantedName string) ([]v1.Descriptor, error) {
	entries := slices.DeleteFunc(slices.Clone(all), func(entry v1.Descriptor) bool {
		return !SameName(cmp.Or(entry.Annotations[containerdNameAnnotation], entry.Annotations[ociNameAnnotation]), wantedName)
	})
	if len(entries) == 0 {
		entries = all
	}
	for _, entry := range entries {
		first := entries[0]
		if entry.Digest != first.Digest && (entry.Platform == nil || first.Platform == nil || entry.Platform.Equals(*first.Platform)) {
			return nil, errSeveralImages
		}
	}
	return entries, nil
}

// fromDockerArchive makes a manifest, as the archive has none. Its layers are not
// compressed, so the digest does not depend on a compressor's version.
func (im importer) fromDockerArchive(ctx context.Context, file, wantedName string) (v1.Hash, error) {
	image, err := openDockerArchive(func() (io.ReadCloser, error) { return openTar(ctx, file) }, wantedName)
	if err != nil {
		return v1.Hash{}, err
	}
	stored, config, err := im.storeConfig(image, "")
	if err != nil {
		return v1.Hash{}, err
	}
	var layers []v1.Descriptor
	room := int64(maxImageSize)
	for _, digest := range config.RootFS.DiffIDs {
		layer, err := image.LayerByDiffID(digest)
		if err != nil {
			return v1.Hash{}, err
		}
		size, err := im.storeLayer(ctx, digest, room, layer.Uncompressed)
		if err != nil {
			return v1.Hash{}, err
		}
		room -= size
		layers = append(layers, v1.Descriptor{MediaType: types.OCIUncompressedLayer, Digest: digest, Size: size})
	}
	manifest, err := json.Marshal(ociManifest(stored, layers...))
	if err != nil {
		return v1.Hash{}, err
	}
	stored, err = im.storeBytes(manifest, "")
	return stored.Digest, err
}

func openDockerArchive(open tarball.Opener, wantedName string) (v1.Image, error) {
	contents, err := tarball.LoadManifest(open)
	if err != nil || len(contents) == 0 {
		return nil, problem.New("it is damaged, or not what 'docker save' writes", "save it again, or try oci-archive")
	}
	var tag *name.Tag
	if len(contents) > 1 {
		contents = slices.DeleteFunc(contents, func(entry tarball.Descriptor) bool {
			return !slices.ContainsFunc(entry.RepoTags, func(own string) bool { return SameName(own, wantedName) })
		})
		if len(contents) != 1 {
			return nil, errSeveralImages
		}
		own, err := name.NewTag(contents[0].RepoTags[0])
		if err != nil {
			return nil, err
		}
		tag = &own
	}
	image, err := tarball.Image(open, tag)
	if err != nil {
		return nil, problem.Errorf("it is damaged (%w)", err).WithRemedy("save it again")
	}
	// The library pairs the two lists without comparing their lengths.
	if config, err := image.ConfigFile(); err != nil || len(config.RootFS.DiffIDs) != len(contents[0].Layers) {
		return nil, problem.New("its config is damaged", "save it again")
	}
	return image, nil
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
			return problem.Errorf("it is not a whole tar file (%w)", err).WithRemedy("make it again")
		}
		if header.Size > room {
			return errTooLarge
		}
		room -= header.Size
		if name := path.Clean(header.Name); header.Typeflag == tar.TypeReg && layoutFilePattern.MatchString(name) {
			if err := writeFile(filepath.Join(dir, name), archive); err != nil {
				return problem.Errorf("cannot unpack it (%w)", err).WithRemedy("check the free space of the cache, or make it again")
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
