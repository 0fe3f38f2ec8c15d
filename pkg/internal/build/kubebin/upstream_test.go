package kubebin

import (
	"context"
	"crypto/sha256"
	"errors"
	"fmt"
	"net/http"
	"net/http/httptest"
	"strings"
	"sync/atomic"
	"testing"
	"time"
)

// serveRelease starts a mirror with the layout of the project's downloads, behind a
// password. Requests for a file in overrides go there.
func serveRelease(t *testing.T, overrides map[string]http.HandlerFunc) *httptest.Server {
	t.Helper()
	server := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		file, found := strings.CutPrefix(r.URL.Path, "/release/v1.34.3/bin/linux/amd64/")
		name, isChecksum := strings.CutSuffix(file, ".sha256")
		switch _, password, _ := r.BasicAuth(); {
		case !found || password != "hunter2":
			http.NotFound(w, r)
		case overrides[file] != nil:
			overrides[file](w, r)
		case isChecksum:
			fmt.Fprintf(w, "%x", sha256.Sum256(content(name)))
		default:
			_, _ = w.Write(content(name))
		}
	}))
	t.Cleanup(server.Close)
	t.Setenv(mirrorVariable, strings.Replace(server.URL, "//", "//user:hunter2@", 1)+"/release/")
	usual := firstRetryDelay
	firstRetryDelay = time.Millisecond
	t.Cleanup(func() { firstRetryDelay = usual })
	return server
}

func answer(text string) http.HandlerFunc {
	return func(w http.ResponseWriter, _ *http.Request) { fmt.Fprint(w, text) }
}

func TestUpstreamIsNeededOnlyOnAMiss(t *testing.T) {
	server := serveRelease(t, map[string]http.HandlerFunc{
		"kubectl.sha256": answer(fmt.Sprintf("%X  kubectl\r\n", sha256.Sum256(content("kubectl")))),
	})
	c := newCache(t)
	locked := resolve(t, c, Upstream)
	assertFetches(t, newCache(t), locked, "", "kubelet", "kubeadm")
	server.Close()
	assertFetches(t, c, locked, "", programs...)
}

func TestUpstreamIsRetried(t *testing.T) {
	var calls atomic.Int32
	serveRelease(t, map[string]http.HandlerFunc{"kubelet": func(w http.ResponseWriter, _ *http.Request) {
		switch calls.Add(1) {
		case 1:
			w.WriteHeader(http.StatusBadGateway)
		case 2:
			w.Header().Set("Content-Length", "1000")
			fmt.Fprint(w, "cut")
		case 3:
			fmt.Fprint(w, "garbled")
		default:
			_, _ = w.Write(content("kubelet"))
		}
	}})
	c := newCache(t)
	assertFetches(t, c, resolve(t, c, Upstream), "", "kubelet")
}

func TestUpstreamFaultsNameTheFileAndNoPassword(t *testing.T) {
	for want, overrides := range map[string]map[string]http.HandlerFunc{
		"404":                    {"kubelet": http.NotFound},
		"not the expected":       {"kubelet": answer("tampered")},
		"not a SHA-256 checksum": {"kubelet.sha256": answer("<html>Log in</html>")},
		"limit of 4096":          {"kubelet.sha256": answer(strings.Repeat(" ", 1<<20))},
		"not a whole Linux":      {"kubelet": answer("text"), "kubelet.sha256": answer(fmt.Sprintf("%x", sha256.Sum256([]byte("text"))))},
		"limit of 536870912": {"kubelet": func(w http.ResponseWriter, _ *http.Request) {
			w.Header().Set("Content-Length", fmt.Sprint(maxProgramSize+1))
		}},
		"in a loop": {"kubelet": func(w http.ResponseWriter, r *http.Request) { http.Redirect(w, r, "kubelet", http.StatusFound) }},
	} {
		t.Run(want, func(t *testing.T) {
			serveRelease(t, overrides)
			_, err := Resolve(t.Context(), newCache(t), request(Upstream))
			wantError(t, err, want, "/amd64/kubelet")
			if strings.Contains(err.Error(), "hunter2") {
				t.Errorf("the password shows: %v", err)
			}
		})
	}
}

func TestUpstreamMayNotChangeUnderALock(t *testing.T) {
	serveRelease(t, nil)
	locked := resolve(t, newCache(t), Upstream)
	serveRelease(t, map[string]http.HandlerFunc{
		"kubelet":        answer(string(content("new"))),
		"kubelet.sha256": answer(fmt.Sprintf("%x", sha256.Sum256(content("new")))),
	})
	_, err := Fetch(t.Context(), newCache(t), locked, request(""), "kubelet")
	wantError(t, err, "the lock says", "imgbuild lock --update")
}

func TestDownloadCanBeInterrupted(t *testing.T) {
	ctx, interrupt := context.WithCancel(t.Context())
	defer interrupt()
	serveRelease(t, map[string]http.HandlerFunc{"kubelet": func(_ http.ResponseWriter, r *http.Request) {
		interrupt()
		<-r.Context().Done()
	}})
	if _, err := Resolve(ctx, newCache(t), request(Upstream)); !errors.Is(err, context.Canceled) {
		t.Errorf("got %v", err)
	}
}
