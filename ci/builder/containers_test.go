//go:build integration

package builder

import (
	"fmt"
	"path/filepath"
	"testing"

	"github.com/google/go-containerregistry/pkg/name"
	v1 "github.com/google/go-containerregistry/pkg/v1"
	"github.com/google/go-containerregistry/pkg/v1/empty"
	"github.com/google/go-containerregistry/pkg/v1/mutate"
	"github.com/google/go-containerregistry/pkg/v1/random"
	"github.com/google/go-containerregistry/pkg/v1/tarball"
	"github.com/google/go-containerregistry/pkg/v1/types"
)

func newImage(t *testing.T) v1.Image {
	t.Helper()
	return imageFor(t, "amd64")
}

func imageFor(t *testing.T, arch string) v1.Image {
	t.Helper()
	layer, err := random.Layer(1024, types.DockerLayer)
	must(t, err)
	image, err := mutate.ConfigFile(empty.Image, &v1.ConfigFile{OS: "linux", Architecture: arch, RootFS: v1.RootFS{Type: "layers"}})
	must(t, err)
	image, err = mutate.AppendLayers(image, layer)
	must(t, err)
	return image
}

// savedImage returns a source such as "docker save" writes.
func savedImage(t *testing.T) string {
	t.Helper()
	path := filepath.Join(t.TempDir(), "saved.tar")
	must(t, tarball.WriteToFile(path, name.MustParseReference("example.com/saved:1"), newImage(t)))
	return "docker-archive:" + path
}

func containerTable(source, name string) string {
	return fmt.Sprintf("[[containers]]\nsource = %q\nname = %q\n", source, name)
}

func TestTwoContainersOfOneNameAreRefused(t *testing.T) {
	out, source := t.TempDir(), savedImage(t)
	twice := containerTable(source, "till") + containerTable(source, "docker.io/library/till:latest")
	wantFailure(t, build(t, out, "--blueprint", writeBlueprint(t, twice)),
		"test.toml:6: containers: the OS already has an image named docker.io/library/till:latest")
	builtIn := containerTable(source, "localhost/imgbuild/coredns:node")
	wantFailure(t, build(t, out, "--blueprint", writeBlueprint(t, builtIn)), "already has an image named localhost/imgbuild/coredns:node")
	wantEmpty(t, out)
}
