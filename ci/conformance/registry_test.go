//go:build integration && conformance

package conformance

import (
	"errors"
	"fmt"
	"io"
	"log"
	"net/http"
	"net/http/httptest"
	"os"
	"path"
	"strings"
	"sync"
	"testing"

	"github.com/google/go-containerregistry/pkg/name"
	"github.com/google/go-containerregistry/pkg/registry"
	v1 "github.com/google/go-containerregistry/pkg/v1"
	"github.com/google/go-containerregistry/pkg/v1/empty"
	"github.com/google/go-containerregistry/pkg/v1/mutate"
	"github.com/google/go-containerregistry/pkg/v1/remote"
	"github.com/google/go-containerregistry/pkg/v1/types"

	"imgbuild/ci/internal/testnet"
)

// recipe is a test image. Every tag of it is a different image, unless sameForAllTags is set.
type recipe struct {
	layers         []v1.Layer
	config         v1.Config
	sameForAllTags bool
}

func (r recipe) image(reference string) (v1.Image, error) {
	r.config.Env = []string{"PATH=/usr/local/bin:/usr/sbin:/usr/bin:/sbin:/bin"}
	if !r.sameForAllTags {
		r.config.Labels = map[string]string{"reference": reference}
	}
	image, err := mutate.ConfigFile(empty.Image, &v1.ConfigFile{OS: "linux", Architecture: "amd64", Config: r.config, RootFS: v1.RootFS{Type: "layers"}})
	if err != nil {
		return nil, err
	}
	return mutate.AppendLayers(mutate.ConfigMediaType(mutate.MediaType(image, types.OCIManifestSchema1), types.OCIConfigJSON), r.layers...)
}

// serveImages stands in for every registry, and knows an image by the last part of its name. It returns a
// Butane file that makes it a node's mirror.
func serveImages(t *testing.T, lan *testnet.Net, recipes map[string]recipe) (butane string) {
	store := registry.New(registry.Logger(log.New(io.Discard, "", 0)))
	inside := httptest.NewServer(store)
	t.Cleanup(inside.Close)
	var mutex sync.Mutex
	push := func(repository, tag string, r recipe) error {
		mutex.Lock()
		defer mutex.Unlock()
		reference, referenceErr := name.NewTag(inside.Listener.Addr().String() + "/" + repository + ":" + tag)
		image, imageErr := r.image(path.Base(repository) + ":" + tag)
		if err := errors.Join(referenceErr, imageErr); err != nil {
			return err
		}
		return remote.Write(reference, image)
	}
	url := lan.Serve(t, http.HandlerFunc(func(w http.ResponseWriter, request *http.Request) {
		repository, tag, isManifest := strings.Cut(strings.TrimPrefix(request.URL.Path, "/v2/"), "/manifests/")
		if r, known := recipes[path.Base(repository)]; known && isManifest && !strings.Contains(tag, ":") {
			if err := push(repository, tag, r); err != nil {
				t.Errorf("cannot assemble %s: %v", repository, err)
			}
		}
		store.ServeHTTP(w, request)
	}))
	butane = t.TempDir() + "/mirror.bu"
	must(t, os.WriteFile(butane, fmt.Appendf(nil, `variant: fcos
version: 1.6.0
storage:
  files:
    - path: /etc/containerd/certs.d/_default/hosts.toml
      contents: {inline: "server = '%s'"}
`, url), 0o644))
	return butane
}
