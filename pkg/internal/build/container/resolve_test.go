package container

import (
	"bytes"
	"compress/gzip"
	"errors"
	"fmt"
	"io"
	"log"
	"math/rand"
	"net/http"
	"net/http/httptest"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/google/go-containerregistry/pkg/authn"
	"github.com/google/go-containerregistry/pkg/name"
	"github.com/google/go-containerregistry/pkg/registry"
	v1 "github.com/google/go-containerregistry/pkg/v1"
	"github.com/google/go-containerregistry/pkg/v1/empty"
	"github.com/google/go-containerregistry/pkg/v1/layout"
	"github.com/google/go-containerregistry/pkg/v1/mutate"
	"github.com/google/go-containerregistry/pkg/v1/random"
	"github.com/google/go-containerregistry/pkg/v1/remote"
	"github.com/google/go-containerregistry/pkg/v1/tarball"

	"imgbuild/pkg/blueprint"
	"imgbuild/pkg/internal/build/lock"
	"imgbuild/pkg/internal/cache"
)

var quiet = log.New(io.Discard, "", 0)

func newCache(t *testing.T) *cache.Cache {
	t.Helper()
	t.Setenv("XDG_CACHE_HOME", t.TempDir())
	c := must(cache.Open())
	t.Cleanup(func() { _ = c.Close() })
	return c
}

func newImage(arch string, seed int64) v1.Image {
	image := must(random.Image(1024, 2, random.WithSource(rand.NewSource(seed))))
	config := must(image.ConfigFile()).DeepCopy()
	config.OS, config.Architecture = "linux", arch
	return must(mutate.ConfigFile(image, config))
}

// newIndex holds image for amd64, behind others that a careless choice would take.
func newIndex(image v1.Image) v1.ImageIndex {
	entry := func(image v1.Image, platform string) mutate.IndexAddendum {
		return mutate.IndexAddendum{Add: image, Descriptor: v1.Descriptor{Platform: must(v1.ParsePlatform(platform))}}
	}
	return mutate.AppendManifests(empty.Index,
		entry(newImage("arm64", 8), "linux/arm64"), entry(newImage("amd64", 9), "linux/amd64/v3"), entry(image, "linux/amd64"))
}

// newRegistry returns a server that is not yet started. The user has no credentials.
func newRegistry(t *testing.T) (server *httptest.Server, repository string) {
	t.Helper()
	for _, variable := range []string{"HOME", "DOCKER_CONFIG", "XDG_RUNTIME_DIR", "XDG_CONFIG_HOME"} {
		t.Setenv(variable, t.TempDir())
	}
	t.Setenv("REGISTRY_AUTH_FILE", "")
	server = httptest.NewUnstartedServer(registry.New(registry.Logger(quiet)))
	server.Config.ErrorLog = quiet
	t.Cleanup(server.Close)
	return server, server.Listener.Addr().String() + "/team/app"
}

func resolve(t *testing.T, c *cache.Cache, wanted blueprint.Container) lock.Container {
	t.Helper()
	locked, err := Resolve(t.Context(), c, wanted, "amd64")
	check(t, err)
	return locked
}

func resolveError(t *testing.T, source, arch string) error {
	t.Helper()
	_, err := Resolve(t.Context(), newCache(t), blueprint.Container{Source: source, Name: "app:1"}, arch)
	return err
}

func assertExports(t *testing.T, c *cache.Cache, wanted blueprint.Container, locked lock.Container, want v1.Image) {
	t.Helper()
	dir := t.TempDir()
	result, err := Export(t.Context(), c, wanted, locked, "amd64", dir)
	check(t, err)
	if result.Name != locked.Name || result.Digest != locked.Digest || must(openArchive(t, dir, result).ConfigName()) != must(want.ConfigName()) {
		t.Errorf("exported another image: %+v for %+v", result, locked)
	}
}

func TestNamesAreCompletedAsTheKubeletDoes(t *testing.T) {
	digest := "@sha256:" + strings.Repeat("a", 64)
	files := map[string]bool{}
	for text, want := range map[string]string{
		"nginx":                     "docker.io/library/nginx:latest",
		"team/nginx":                "docker.io/team/nginx:latest",
		"index.docker.io/nginx:1":   "docker.io/library/nginx:1",
		"localhost/nginx":           "localhost/nginx:latest",
		"example.com/a:1" + digest:  "example.com/a" + digest,
		"example.com:5000/team/app": "example.com:5000/team/app:latest",
	} {
		if got := must(parseName(text)).String(); got != want || files[archiveName(got)] {
			t.Errorf("%s became %s, in the file %s", text, got, archiveName(got))
		}
		files[archiveName(want)] = true
	}
}

func TestRegistryImageStaysAsLocked(t *testing.T) {
	server, repository := newRegistry(t)
	server.Start()
	image, tag := newImage("amd64", 1), must(name.NewTag(repository))
	check(t, remote.WriteIndex(tag, newIndex(image)))
	c, wanted := newCache(t), blueprint.Container{Source: repository}
	locked := resolve(t, c, wanted)
	want := lock.Container{Name: repository + ":latest", Digest: must(image.Digest()).String(), Index: must(newIndex(image).Digest()).String()}
	if locked != want {
		t.Errorf("locked %+v, want %+v", locked, want)
	}
	byDigest := repository + "@" + must(newIndex(image).Digest()).String()
	if got := resolve(t, c, blueprint.Container{Source: byDigest}); got.Name != byDigest || got.Digest != locked.Digest {
		t.Errorf("by digest: locked %+v", got)
	}
	wantError(t, resolveError(t, repository, "riscv64"), "linux/arm64", "use an image for linux/riscv64")
	wantError(t, resolveError(t, repository+":absent", "amd64"), "check the name and the tag")

	check(t, remote.Write(tag, newImage("amd64", 2)))
	assertExports(t, newCache(t), wanted, locked, image)
	server.Close()
	assertExports(t, c, wanted, locked, image)
}

func TestUntrustedCertificateNeedsTLSVerifyOff(t *testing.T) {
	server, repository := newRegistry(t)
	server.StartTLS()
	check(t, remote.Write(must(name.NewTag(repository)), newImage("amd64", 1), remote.WithTransport(server.Client().Transport)))
	wantError(t, resolveError(t, repository, "amd64"), "certificate", "tls-verify = false")
	locked := resolve(t, newCache(t), blueprint.Container{Source: repository, Name: "app:1", TLSVerify: new(false)})
	if locked.Name != "docker.io/library/app:1" {
		t.Errorf("locked %+v", locked)
	}
}

type countingTransport int

func (c *countingTransport) RoundTrip(*http.Request) (*http.Response, error) {
	*c++
	return nil, errors.New("not sent")
}

func TestPlainHTTPStaysOnThisMachine(t *testing.T) {
	for address, want := range map[string]countingTransport{"http://registry.invalid": 0, "https://registry.invalid": 1, "http://[::1]:5000": 1} {
		var passed countingTransport
		_, err := httpsOnly{&passed}.RoundTrip(httptest.NewRequest(http.MethodGet, address, nil)) //nolint:bodyclose // there is no response
		if passed != want {
			t.Errorf("%s: passed on %d times (%v)", address, passed, err)
		}
	}
}

func TestDockerLoginIsUsed(t *testing.T) {
	server, repository := newRegistry(t)
	open := server.Config.Handler
	server.Config.Handler = http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		if _, password, _ := r.BasicAuth(); password != "hunter2" {
			w.Header().Set("WWW-Authenticate", `Basic realm="test"`)
			w.WriteHeader(http.StatusUnauthorized)
			return
		}
		open.ServeHTTP(w, r)
	})
	server.Start()
	check(t, remote.Write(must(name.NewTag(repository)), newImage("amd64", 1), remote.WithAuth(&authn.Basic{Username: "u", Password: "hunter2"})))
	wantError(t, resolveError(t, repository, "amd64"), "docker login")
	login := fmt.Sprintf(`{"auths":{%q:{"username":"u","password":"hunter2"}}}`, server.Listener.Addr())
	check(t, os.WriteFile(filepath.Join(os.Getenv("DOCKER_CONFIG"), "config.json"), []byte(login), 0o600))
	check(t, resolveError(t, repository, "amd64"))
}

// localSources saves image in each local form, under the name app:1.
func localSources(t *testing.T, dir string, image v1.Image) []string {
	t.Helper()
	folder, saved := filepath.Join(dir, "layout"), filepath.Join(dir, "saved.tar")
	named := layout.WithAnnotations(map[string]string{ociNameAnnotation: "app:1"})
	check(t, must(layout.Write(folder, empty.Index)).AppendIndex(newIndex(image), named))
	check(t, tarball.WriteToFile(saved, must(name.NewTag("app:1")), image))

	var packed bytes.Buffer
	compressor := gzip.NewWriter(&packed)
	must(compressor.Write(must(os.ReadFile(saved))))
	check(t, compressor.Close())
	check(t, os.WriteFile(saved+".gz", packed.Bytes(), 0o644))

	c, wanted := newCache(t), blueprint.Container{Source: "oci:" + folder, Name: "app:1"}
	exported := must(Export(t.Context(), c, wanted, resolve(t, c, wanted), "amd64", dir))
	return []string{wanted.Source, "oci-archive:" + filepath.Join(dir, exported.File), "docker-archive:" + saved, "docker-archive:" + saved + ".gz"}
}

func TestLocalImageStaysAsLocked(t *testing.T) {
	image := newImage("amd64", 1)
	others := localSources(t, t.TempDir(), newImage("amd64", 2))
	for i, source := range localSources(t, t.TempDir(), image) {
		c, wanted, changed := newCache(t), blueprint.Container{Source: source, Name: "app:1"}, blueprint.Container{Source: others[i]}
		locked := resolve(t, c, wanted)
		if locked.Name != "docker.io/library/app:1" {
			t.Errorf("%s: locked %+v", source, locked)
		}
		assertExports(t, newCache(t), wanted, locked, image)
		assertExports(t, c, changed, locked, image)
		_, err := Export(t.Context(), newCache(t), changed, locked, "amd64", t.TempDir())
		wantError(t, err, "the lock says", "imgbuild lock --update")
		wantError(t, resolveError(t, source, "riscv64"), "use an image for linux/riscv64")
	}
}

func TestDamagedLocalImageIsRefused(t *testing.T) {
	dir, image := t.TempDir(), newImage("amd64", 1)
	sources := localSources(t, dir, image)
	for _, source := range sources[1:] {
		_, path, _ := strings.Cut(source, ":")
		check(t, os.Truncate(path, must(os.Stat(path)).Size()/2))
		wantError(t, resolveError(t, source, "amd64"), source, "again")
	}
	layer := must(image.Manifest()).Layers[0].Digest
	check(t, os.WriteFile(filepath.Join(dir, "layout", "blobs", "sha256", layer.Hex), []byte("other"), 0o644))
	wantError(t, resolveError(t, sources[0], "amd64"), layer.Hex, "not the expected")
	wantError(t, resolveError(t, "oci-archive:"+dir, "amd64"), "use oci: for a folder")
	wantError(t, resolveError(t, "oci:"+dir, "amd64"), "index.json")
}

func TestNameChoosesAmongSeveralLocalImages(t *testing.T) {
	dir, saved := t.TempDir(), filepath.Join(t.TempDir(), "saved.tar")
	first, second := newImage("amd64", 1), newImage("amd64", 2)
	folder := must(layout.Write(dir, empty.Index))
	check(t, folder.AppendImage(first))
	check(t, folder.AppendImage(second, layout.WithAnnotations(map[string]string{containerdNameAnnotation: "docker.io/library/app:2"})))
	check(t, tarball.MultiWriteToFile(saved, map[name.Tag]v1.Image{must(name.NewTag("app:0")): first, must(name.NewTag("app:2")): second}))
	for _, source := range []string{"oci:" + dir, "docker-archive:" + saved} {
		wantError(t, resolveError(t, source, "amd64"), "several images")
		c, wanted := newCache(t), blueprint.Container{Source: source, Name: "app:2"}
		assertExports(t, c, wanted, resolve(t, c, wanted), second)
	}
}
