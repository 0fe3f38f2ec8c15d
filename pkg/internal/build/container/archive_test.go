package container

import (
	"archive/tar"
	"bytes"
	"errors"
	"fmt"
	"io"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"
	"time"

	v1 "github.com/google/go-containerregistry/pkg/v1"
	"github.com/google/go-containerregistry/pkg/v1/layout"

	"imgbuild/pkg/internal/cache"
	"imgbuild/pkg/nodeconfig"
)

func must[T any](value T, err error) T {
	if err != nil {
		panic(err)
	}
	return value
}

func check(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func wantError(t *testing.T, err error, parts ...string) {
	t.Helper()
	for _, part := range parts {
		if err == nil || !strings.Contains(err.Error(), part) {
			t.Fatalf("got error %v, want one with %q", err, part)
		}
	}
}

// openArchive checks that an archive holds the whole image that result tells of.
func openArchive(t *testing.T, dir string, result nodeconfig.Container) v1.Image {
	t.Helper()
	unpacked := t.TempDir()
	check(t, unpackLayout(t.Context(), filepath.Join(dir, result.File), unpacked))
	index := must(layout.ImageIndexFromPath(unpacked))
	entries := must(index.IndexManifest()).Manifests
	if len(entries) != 1+len(result.Aliases) || entries[0].Digest.String() != result.Digest || entries[0].Annotations["io.containerd.image.name"] != result.Name {
		t.Fatalf("the index lists %+v, want %+v", entries, result)
	}
	image := must(index.Image(entries[0].Digest))
	manifest := must(image.Manifest())
	for _, part := range append(manifest.Layers, manifest.Config, entries[0]) {
		content := must(os.ReadFile(filepath.Join(unpacked, "blobs", "sha256", part.Digest.Hex)))
		if digest, size, _ := v1.SHA256(bytes.NewReader(content)); digest != part.Digest || size != part.Size {
			t.Fatalf("blob %s is wrong", part.Digest)
		}
	}
	return image
}

func pauseSpec(t *testing.T, mode os.FileMode) Spec {
	t.Helper()
	program, link := filepath.Join(t.TempDir(), "program"), filepath.Join(t.TempDir(), "link")
	check(t, errors.Join(os.WriteFile(program, []byte("code"), mode), os.Symlink(program, link)))
	return Spec{
		Name: "localhost/imgbuild/pause:3.10.1", Arch: "amd64", Created: time.Unix(1e9, 0), Entrypoint: []string{"pause", "-P"},
		Layers: [][]File{{{Path: "/usr/local/bin/pause", Source: program}, {Path: "lib64/ld.so", Source: link}}},
	}
}

func TestAssembledImageHoldsTheSpec(t *testing.T) {
	spec, dir := pauseSpec(t, 0o400), t.TempDir()
	result := must(Assemble(dir, spec))[0]
	image := openArchive(t, dir, result)
	config := must(image.ConfigFile())
	if result.Name != spec.Name || config.Architecture != "amd64" || !slices.Equal(config.Config.Entrypoint, spec.Entrypoint) ||
		!strings.Contains(config.Config.Env[0], "/usr/local/bin") {
		t.Errorf("got %+v with %+v", result, config)
	}
	content := must(must(image.Layers())[0].Compressed()) // as stored
	defer content.Close()
	var got []string
	for layer := tar.NewReader(content); ; {
		header, err := layer.Next()
		if errors.Is(err, io.EOF) {
			break
		}
		check(t, err)
		got = append(got, fmt.Sprintf("%s %o %s", header.Name, header.Mode, must(io.ReadAll(layer))))
	}
	want := []string{"lib64/ 755 ", "lib64/ld.so 755 code", "tmp/ 1777 ", "usr/ 755 ", "usr/local/ 755 ", "usr/local/bin/ 755 ", "usr/local/bin/pause 755 code"}
	if !slices.Equal(got, want) {
		t.Errorf("the layer holds %q", got)
	}
}

func TestImagesOfOneArchiveHaveTheirCommonLayerOnce(t *testing.T) {
	first, dir := pauseSpec(t, 0o644), t.TempDir()
	second := first
	second.Name, second.Entrypoint = "localhost/imgbuild/other:1", []string{"other"}
	second.Layers = append(slices.Clone(first.Layers), []File{{Path: "/usr/local/bin/other", Link: "pause"}})
	images := must(Assemble(dir, first, second))
	if len(images) != 2 || images[0].File != images[1].File || images[0].Digest == images[1].Digest || images[1].Name != second.Name {
		t.Fatalf("got %+v", images)
	}
	archive := must(os.ReadFile(filepath.Join(dir, images[0].File)))
	if copies := bytes.Count(archive, []byte("usr/local/bin/pause")); copies != 1 || !bytes.Contains(archive, []byte(second.Name)) {
		t.Errorf("the archive has the program %d times, or lacks the second name", copies)
	}
}

func TestAssembleIsReproducible(t *testing.T) {
	first, second := pauseSpec(t, 0o400), pauseSpec(t, 0o775)
	slices.Reverse(second.Layers[0])
	second.Created = second.Created.In(time.FixedZone("east", 3600))
	var archives [][]byte
	for _, spec := range []Spec{first, second} {
		dir := t.TempDir()
		archives = append(archives, must(os.ReadFile(filepath.Join(dir, must(Assemble(dir, spec))[0].File))))
	}
	if !bytes.Equal(archives[0], archives[1]) {
		t.Error("the archives differ")
	}
}

func TestKeyFollowsContentAndNotPlace(t *testing.T) {
	t.Setenv("XDG_CACHE_HOME", t.TempDir())
	store := must(cache.Open())
	defer store.Close()
	spec := pauseSpec(t, 0o644)
	key := must(spec.Key(store))
	if must(pauseSpec(t, 0o644).Key(store)) != key {
		t.Error("the same files in another folder give another key")
	}
	check(t, os.WriteFile(spec.Layers[0][0].Source, []byte("new code"), 0o644))
	if must(spec.Key(store)) == key {
		t.Error("a changed program gives the same key")
	}
}

func TestBadSpecWritesNothing(t *testing.T) {
	dir := t.TempDir()
	for want, file := range map[string]File{
		"no such file":         {Path: "/a", Source: filepath.Join(dir, "absent")},
		"not a regular file":   {Path: "/a", Source: dir},
		"two different things": {Path: "/usr/local", Source: os.Args[0]},
	} {
		spec := pauseSpec(t, 0o644)
		spec.Layers[0] = append(spec.Layers[0], file)
		_, err := Assemble(dir, spec)
		wantError(t, err, want)
	}
	if files := must(os.ReadDir(dir)); len(files) > 0 {
		t.Errorf("left %v", files)
	}
}
