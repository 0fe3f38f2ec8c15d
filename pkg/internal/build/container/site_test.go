package container

import (
	"encoding/base64"
	"fmt"
	"io"
	"net"
	"net/http"
	"net/http/httptest"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/google/go-containerregistry/pkg/name"
	"github.com/google/go-containerregistry/pkg/v1/layout"
	"github.com/google/go-containerregistry/pkg/v1/remote"

	"imgbuild/pkg/blueprint"
	"imgbuild/pkg/internal/build/lock"
)

// frontedRegistry holds an image, and returns a second address for it at which front answers.
func frontedRegistry(t *testing.T, front func(w http.ResponseWriter, r *http.Request, registry http.Handler)) (host string) {
	t.Helper()
	server, repository := newRegistry(t)
	server.Start()
	check(t, remote.Write(must(name.NewTag(repository)), newImage("amd64", 1)))
	second := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) { front(w, r, server.Config.Handler) }))
	t.Cleanup(second.Close)
	return second.Listener.Addr().String()
}

// serveElsewhere listens on another loopback address than a registry does.
func serveElsewhere(t *testing.T, handle http.HandlerFunc) string {
	t.Helper()
	server := &httptest.Server{Listener: must(net.Listen("tcp", "127.0.0.2:0")), Config: &http.Server{Handler: handle}}
	server.Start()
	t.Cleanup(server.Close)
	return server.URL
}

func writeLogins(t *testing.T, file string, passwords map[string]string) {
	t.Helper()
	var entries []string
	for key, password := range passwords {
		entries = append(entries, fmt.Sprintf(`%q: {"auth": %q}`, key, base64.StdEncoding.EncodeToString([]byte("u:"+password))))
	}
	check(t, os.MkdirAll(filepath.Dir(file), 0o700))
	check(t, os.WriteFile(file, []byte(`{"auths": {`+strings.Join(entries, ",")+`}}`), 0o600))
}

func TestPodmanLoginIsUsedBesideDockers(t *testing.T) {
	for _, variable := range []string{"XDG_RUNTIME_DIR", "XDG_CONFIG_HOME", "REGISTRY_AUTH_FILE"} {
		t.Run(variable, func(t *testing.T) {
			host := frontedRegistry(t, func(w http.ResponseWriter, r *http.Request, registry http.Handler) {
				if _, password, _ := r.BasicAuth(); password != "right" {
					w.Header().Set("WWW-Authenticate", `Basic realm="test"`)
					w.WriteHeader(http.StatusUnauthorized)
					return
				}
				registry.ServeHTTP(w, r)
			})
			writeLogins(t, os.Getenv("DOCKER_CONFIG")+"/config.json", map[string]string{"registry.example.com": "wrong"})
			file := os.Getenv(variable) + "/containers/auth.json"
			if variable == "REGISTRY_AUTH_FILE" {
				file = t.TempDir() + "/auth.json"
				t.Setenv(variable, file)
			}
			writeLogins(t, file, map[string]string{host: "right", host + "/other": "wrong"})
			check(t, resolveError(t, host+"/team/app", "amd64"))
			writeLogins(t, file, map[string]string{host: "wrong", host + "/team": "right"})
			check(t, resolveError(t, host+"/team/app", "amd64"))
		})
	}
}

func TestRegistryWithItsStorageAndTokenServerAtOtherAddresses(t *testing.T) {
	var storage, tokens string
	var blobs http.Handler
	host := frontedRegistry(t, func(w http.ResponseWriter, r *http.Request, registry http.Handler) {
		switch {
		case tokens != "" && r.Header.Get("Authorization") != "Bearer token":
			w.Header().Set("WWW-Authenticate", `Bearer realm="`+tokens+`/auth",service="test"`)
			w.WriteHeader(http.StatusUnauthorized)
		case strings.Contains(r.URL.Path, "/blobs/"):
			blobs = registry
			http.Redirect(w, r, storage+r.URL.Path, http.StatusTemporaryRedirect)
		default:
			registry.ServeHTTP(w, r)
		}
	})
	storage = serveElsewhere(t, func(w http.ResponseWriter, r *http.Request) {
		if r.Header.Get("Authorization") != "" {
			t.Error("the storage gets the registry's credentials")
		}
		blobs.ServeHTTP(w, r)
	})
	check(t, resolveError(t, host+"/team/app", "amd64"))
	tokens = serveElsewhere(t, func(w http.ResponseWriter, _ *http.Request) { _, _ = io.WriteString(w, `{"token": "token"}`) })
	check(t, resolveError(t, host+"/team/app", "amd64"))
}

func TestImageHasTheNamesOfItsTagAndBothDigests(t *testing.T) {
	server, repository := newRegistry(t)
	server.Start()
	image := newImage("amd64", 1)
	check(t, remote.WriteIndex(must(name.NewTag(repository+":1")), newIndex(image)))
	own, index := "@"+must(image.Digest()).String(), "@"+must(newIndex(image).Digest()).String()
	for wanted, want := range map[blueprint.Container][]string{
		{Source: repository + ":1"}:                                            {repository + ":1", repository + own, repository + index},
		{Source: repository + ":1" + index}:                                    {repository + ":1", repository + own, repository + index},
		{Source: repository + own}:                                             {repository + own},
		{Source: localSources(t, t.TempDir(), image)[0], Name: "a.test/app:1"}: {"a.test/app:1", "a.test/app" + own, "a.test/app" + index},
	} {
		c, dir, unpacked := newCache(t), t.TempDir(), t.TempDir()
		result := must(Export(t.Context(), c, wanted, resolve(t, c, wanted), "amd64", dir))
		check(t, unpackLayout(t.Context(), filepath.Join(dir, result.File), unpacked))
		var names []string
		for _, entry := range must(must(layout.ImageIndexFromPath(unpacked)).IndexManifest()).Manifests {
			names = append(names, entry.Annotations[containerdNameAnnotation])
		}
		slices.Sort(names)
		slices.Sort(want)
		if !slices.Equal(names, want) {
			t.Errorf("%s has the names %q, want %q", wanted.Source, names, want)
		}
	}
}

func TestTagOfTwoImagesNamesNeitherByDigest(t *testing.T) {
	byDigest, other := lock.Container{Name: "a.test/app@sha256:aa", Tag: "1"}, lock.Container{Name: "a.test/app:2"}
	if WithoutSharedTag(byDigest, []lock.Container{byDigest, other}).Tag != "1" {
		t.Error("a tag of its own is lost")
	}
	if WithoutSharedTag(byDigest, []lock.Container{byDigest, {Name: "a.test/app:1"}}).Tag != "" {
		t.Error("it takes the name of another image")
	}
}

// This only sorts addresses, and sends nothing.
func TestWhichAddressesAreOnSite(t *testing.T) {
	servers := &siteServers{registry: "registry.example.com"}
	for host, want := range map[string]bool{"10.1.2.3": true, "fd12::3": true, "127.0.0.1": false, "169.254.1.2": false, "fe80::1": false} {
		if servers.isOnSite(host) != want {
			t.Errorf("%s is on the site: %v", host, !want)
		}
	}
}
