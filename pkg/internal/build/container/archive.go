// Package container makes the OCI archives that ship in the OS: assembled from programs,
// or copied from the containers of a blueprint.
package container

import (
	"archive/tar"
	"bufio"
	"crypto/sha256"
	"encoding/hex"
	"encoding/json"
	"errors"
	"io"
	"os"
	"path/filepath"
	"time"

	v1 "github.com/google/go-containerregistry/pkg/v1"
	"github.com/google/go-containerregistry/pkg/v1/types"

	"imgbuild/internal/sys/atomicfile"
	"imgbuild/internal/text/problem"
	"imgbuild/pkg/nodeconfig"
)

// Annotations that name an image in an index. containerd takes the first as it is.
const (
	containerdNameAnnotation = "io.containerd.image.name"
	ociNameAnnotation        = "org.opencontainers.image.ref.name"
)

// blob is content that is written on demand, so that none is held in memory.
type blob struct {
	v1.Descriptor
	write func(io.Writer) error
}

// newBlob runs write once, to learn the digest and the size.
func newBlob(mediaType types.MediaType, write func(io.Writer) error) (blob, error) {
	digest, size, err := digestOf(io.Discard, write)
	return blob{v1.Descriptor{MediaType: mediaType, Digest: digest, Size: size}, write}, err
}

func jsonBlob[T any](mediaType types.MediaType, value T) (blob, error) {
	data, err := json.Marshal(value)
	if err != nil {
		return blob{}, err
	}
	return newBlob(mediaType, writeBytes(data))
}

func writeBytes(data []byte) func(io.Writer) error {
	return func(w io.Writer) error {
		_, err := w.Write(data)
		return err
	}
}

type counter int64

func (c *counter) Write(p []byte) (int, error) {
	*c += counter(len(p))
	return len(p), nil
}

// digestOf runs write on w, and measures what it wrote.
func digestOf(w io.Writer, write func(io.Writer) error) (v1.Hash, int64, error) {
	hash := sha256.New()
	var size counter
	err := write(io.MultiWriter(w, hash, &size))
	return v1.Hash{Algorithm: "sha256", Hex: hex.EncodeToString(hash.Sum(nil))}, int64(size), err
}

// archived is what an archive has of one image.
type archived struct {
	name     string
	aliases  []string
	manifest blob
	parts    []blob
}

// writeArchive writes images as one OCI archive in dir, with each blob once. Its bytes depend on
// nothing but the names and the blobs.
func writeArchive(dir string, images ...archived) ([]nodeconfig.Container, error) {
	fileName := archiveName(images[0].name)
	var written []nodeconfig.Container
	var entries []v1.Descriptor
	var blobs []blob
	for _, i := range images {
		written = append(written, nodeconfig.Container{Name: i.name, Aliases: i.aliases, Digest: i.manifest.Digest.String(), File: fileName})
		blobs = append(append(blobs, i.manifest), i.parts...)
		for _, name := range append([]string{i.name}, i.aliases...) {
			entry := i.manifest.Descriptor
			entry.Annotations = map[string]string{containerdNameAnnotation: name, ociNameAnnotation: name}
			entries = append(entries, entry)
		}
	}
	index, err := jsonBlob(types.OCIImageIndex, v1.IndexManifest{SchemaVersion: 2, MediaType: types.OCIImageIndex, Manifests: entries})
	if err != nil {
		return nil, err
	}
	marker, err := newBlob("", writeBytes([]byte(`{"imageLayoutVersion":"1.0.0"}`)))
	if err != nil {
		return nil, err
	}

	return written, atomicfile.Fill(filepath.Join(dir, fileName), 0o644, func(file *os.File) error {
		buffered := bufio.NewWriterSize(file, 256<<10)
		archive := tar.NewWriter(buffered)
		if err := errors.Join(addBlob(archive, "oci-layout", marker), addBlob(archive, "index.json", index)); err != nil {
			return err
		}
		added := map[v1.Hash]bool{}
		for _, part := range blobs {
			if added[part.Digest] {
				continue
			}
			added[part.Digest] = true
			if err := addBlob(archive, "blobs/sha256/"+part.Digest.Hex, part); err != nil {
				return err
			}
		}
		return errors.Join(archive.Close(), buffered.Flush())
	})
}

func addBlob(archive *tar.Writer, path string, content blob) error {
	header := &tar.Header{Typeflag: tar.TypeReg, Name: path, Mode: 0o644, Size: content.Size, ModTime: time.Unix(0, 0)}
	if err := archive.WriteHeader(header); err != nil {
		return err
	}
	digest, _, err := digestOf(archive, content.write)
	if err == nil && digest != content.Digest {
		return problem.Errorf("the content of %s changed while it was read", content.Digest).WithRemedy("try again")
	}
	return err
}
