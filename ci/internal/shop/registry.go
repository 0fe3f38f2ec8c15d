//go:build integration

// Package shop is the example application for tests, and a real registry that has its images.
package shop

import (
	"archive/tar"
	"bytes"
	"crypto/tls"
	"errors"
	"fmt"
	"maps"
	"net/http"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"slices"
	"sync"
	"testing"
	"time"

	"github.com/google/go-containerregistry/pkg/authn"
	"github.com/google/go-containerregistry/pkg/name"
	v1 "github.com/google/go-containerregistry/pkg/v1"
	"github.com/google/go-containerregistry/pkg/v1/empty"
	"github.com/google/go-containerregistry/pkg/v1/layout"
	"github.com/google/go-containerregistry/pkg/v1/mutate"
	"github.com/google/go-containerregistry/pkg/v1/remote"
	"github.com/google/go-containerregistry/pkg/v1/static"
	"github.com/google/go-containerregistry/pkg/v1/types"
	"golang.org/x/crypto/bcrypt"
	"k8s.io/client-go/util/cert"

	"imgbuild/ci/internal/need"
	"imgbuild/ci/internal/testnet"
	"imgbuild/internal/testutil/testneed"
)

// The registry's address and its one account.
const (
	RegistryHost   = testnet.Host + ":5000"
	User, Password = "shop", `correct "horse"`
)

// Registry is Docker's own, with a password and a private CA.
type Registry struct {
	CA []byte
	// Stop ends it before the test does.
	Stop func()

	options []remote.Option
}

// StartRegistry serves the example's images under their usual paths.
func StartRegistry(t testing.TB, lan *testnet.Net) *Registry {
	testneed.Programs(t, "docker-registry")
	dir := t.TempDir()
	chain, key, err := cert.GenerateSelfSignedCertKey(testnet.Host, nil, nil)
	hash, hashErr := bcrypt.GenerateFromPassword([]byte(Password), bcrypt.MinCost)
	testneed.Must(t, errors.Join(err, hashErr))
	for file, content := range map[string][]byte{
		"tls.pem": append(chain, key...), "htpasswd": fmt.Appendf(nil, "%s:%s\n", User, hash),
		"config.yaml": fmt.Appendf(nil, "version: 0.1\nstorage: {filesystem: {rootdirectory: data}}\nauth: {htpasswd: {realm: test, path: htpasswd}}\n"+
			"http: {addr: %q, tls: {certificate: tls.pem, key: tls.pem}}\n", RegistryHost),
	} {
		testneed.Must(t, os.WriteFile(filepath.Join(dir, file), content, 0o600))
	}
	server := lan.Command(t.Context(), "docker-registry", "serve", "config.yaml")
	server.Dir = dir
	testneed.Must(t, server.Start())
	r := &Registry{CA: chain[bytes.LastIndex(chain, []byte("-----BEGIN")):], Stop: sync.OnceFunc(func() { _, _ = server.Process.Kill(), server.Wait() })}
	t.Cleanup(r.Stop)
	r.options = []remote.Option{
		remote.WithAuth(&authn.Basic{Username: User, Password: Password}),
		remote.WithTransport(&http.Transport{DialContext: lan.DialContext, TLSClientConfig: &tls.Config{InsecureSkipVerify: true}}),
	}
	r.push(t, "library/busybox:1.37", programImage(t, "busybox", "sh", "httpd", "wget", "date", "sync", "wc", "printf", "timeout"))
	r.push(t, "library/traefik:v3.5", programImage(t, "traefik"))
	return r
}

func (r *Registry) push(t testing.TB, path string, image v1.Image) {
	tag, err := name.NewTag(RegistryHost + "/" + path)
	testneed.Must(t, err)
	need.Eventually(t, time.Minute, "the registry to take "+path, func() error { return remote.Write(tag, image, r.options...) })
}

// programImage has a real program of this machine, with the libraries that it needs, and links to it.
func programImage(t testing.TB, program string, links ...string) v1.Image {
	testneed.Programs(t, program)
	source, _ := exec.LookPath(program)
	files := map[string]string{"bin/" + program: source}
	libraries, _ := exec.Command("ldd", source).Output() // It fails for a static program.
	// ldd leaves the loader out for a program that needs nothing else.
	for _, library := range append(regexp.MustCompile(`/\S+`).FindAllString(string(libraries), -1), "/lib64/ld-linux-x86-64.so.2") {
		files[library[1:]] = library
	}
	var content bytes.Buffer
	archive := tar.NewWriter(&content)
	for _, path := range slices.Sorted(maps.Keys(files)) {
		data, err := os.ReadFile(files[path])
		testneed.Must(t, errors.Join(err, archive.WriteHeader(&tar.Header{Name: path, Mode: 0o755, Size: int64(len(data))})))
		_, err = archive.Write(data)
		testneed.Must(t, err)
	}
	for _, link := range links {
		testneed.Must(t, archive.WriteHeader(&tar.Header{Name: "bin/" + link, Typeflag: tar.TypeSymlink, Linkname: program}))
	}
	testneed.Must(t, archive.Close())
	config := &v1.ConfigFile{OS: "linux", Architecture: "amd64", RootFS: v1.RootFS{Type: "layers"}, Config: v1.Config{Env: []string{"PATH=/bin"}}}
	if len(links) == 0 {
		config.Config.Entrypoint = []string{program}
	}
	image, err := mutate.ConfigFile(mutate.ConfigMediaType(mutate.MediaType(empty.Image, types.OCIManifestSchema1), types.OCIConfigJSON), config)
	testneed.Must(t, err)
	image, err = mutate.AppendLayers(image, static.NewLayer(content.Bytes(), types.OCIUncompressedLayer))
	testneed.Must(t, err)
	return image
}

// AddTo makes the registry a cluster's mirror of all others.
func (r *Registry) AddTo(t testing.TB, dir string) {
	testneed.Must(t, errors.Join(
		os.WriteFile(filepath.Join(dir, "registry-ca.pem"), r.CA, 0o644),
		os.WriteFile(filepath.Join(dir, "secrets/registry.txt"), []byte(User+":"+Password+"\n"), 0o600),
	))
	AddSettings(t, dir, fmt.Sprintf("[[registries]]\nname = '*'\nmirrors = ['%s']\n\n"+
		"[[registries]]\nname = '%[1]s'\nca_file = 'registry-ca.pem'\ncredentials = 'secrets/registry.txt'", RegistryHost))
}

// WebImage returns an OCI folder with an image whose httpd has that page in /www.
func WebImage(t testing.TB, page string) (dir string) {
	var content bytes.Buffer
	archive := tar.NewWriter(&content)
	testneed.Must(t, archive.WriteHeader(&tar.Header{Name: "www/index.html", Mode: 0o644, Size: int64(len(page))}))
	_, err := archive.Write([]byte(page))
	testneed.Must(t, errors.Join(err, archive.Close()))
	image, err := mutate.AppendLayers(programImage(t, "busybox", "httpd"), static.NewLayer(content.Bytes(), types.OCIUncompressedLayer))
	testneed.Must(t, err)
	folder, err := layout.Write(t.TempDir(), empty.Index)
	testneed.Must(t, errors.Join(err, folder.AppendImage(image)))
	return string(folder)
}
