//go:build integration && e2e

package rollout

import (
	"bytes"
	"io"
	"net/http"
	"net/http/httputil"
	"net/url"
	"path"
	"strconv"
	"sync"
	"testing"

	"imgbuild/ci/internal/qemu"
	"imgbuild/ci/internal/testnet"
)

// unreliable breaks off the first request for each of some files.
type unreliable struct {
	server http.Handler
	mutex  sync.Mutex
	asked  map[string]int
}

func newUnreliable(server http.Handler, files ...string) *unreliable {
	u := &unreliable{server: server, asked: map[string]int{}}
	for _, file := range files {
		u.asked[file] = 0
	}
	return u
}

func (u *unreliable) ServeHTTP(w http.ResponseWriter, r *http.Request) {
	file := path.Base(r.URL.Path)
	u.mutex.Lock()
	before, listed := u.asked[file]
	if listed {
		u.asked[file]++
	}
	u.mutex.Unlock()
	if listed && before == 0 {
		panic(http.ErrAbortHandler)
	}
	u.server.ServeHTTP(w, r)
}

func (u *unreliable) wantEachAskedAgain(t *testing.T) {
	t.Helper()
	u.mutex.Lock()
	defer u.mutex.Unlock()
	for file, times := range u.asked {
		if times < 2 {
			t.Errorf("%s was asked for %d times", file, times)
		}
	}
}

// Real iPXE runs the scripts of serve. The guest has a LAN of its own, and reaches serve through a proxy that fails once at each step.
func TestIPXETriesEachStepOfServeAgain(t *testing.T) {
	s := newSite(t, "name,mac\nbox,"+macOf(1).String()+"\n")
	s.serve(t, buildPXE(t, "worker"), "--install-to", "any")
	target, err := url.Parse(serverURL)
	must(t, err)
	proxy := httputil.NewSingleHostReverseProxy(target)
	proxy.Transport = clientIn(s.operator).Transport
	proxy.ModifyResponse = func(response *http.Response) error {
		if path.Ext(response.Request.URL.Path) != ".ipxe" {
			return nil
		}
		script, err := io.ReadAll(response.Body)
		script = bytes.ReplaceAll(script, []byte(serverURL), []byte("http://"+response.Request.Host))
		response.Body = io.NopCloser(bytes.NewReader(script))
		response.Header.Set("Content-Length", strconv.Itoa(len(script)))
		return err
	}
	lan, server := testnet.New(t), newUnreliable(proxy, "machine.ipxe", "vmlinuz", "initrd.img")
	lan.StartDHCP(t, testnet.DHCP{Config: "dhcp-boot=" + lan.Serve(t, server) + "/boot.ipxe"})

	vm := qemu.Start(t, lan, qemu.Machine{Netboot: true, MAC: macOf(1).String(), Disk: qemu.Blank(t, diskSize)})
	vm.WaitConsole(t, "the fingerprint of this machine")
	server.wantEachAskedAgain(t)
}
