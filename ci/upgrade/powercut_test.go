//go:build integration && e2e

package upgrade

import (
	"crypto/rand"
	"fmt"
	"net/http"
	"path/filepath"
	"regexp"
	"strings"
	"sync"
	"testing"
	"time"

	"imgbuild/ci/internal/kube"
	"imgbuild/ci/internal/need"
	"imgbuild/ci/internal/qemu"
)

// stallingWriter sends a part of an answer, and then hangs until its client is gone.
type stallingWriter struct {
	http.ResponseWriter
	left    int
	stalled func()
}

func (w *stallingWriter) Write(data []byte) (int, error) {
	w.left -= len(data)
	if w.left < 0 {
		w.stalled()
		return 0, http.ErrAbortHandler
	}
	return w.ResponseWriter.Write(data)
}

// On BIOS, with no controller's help: an upgrade by URL that loses power three times, and then one
// by stick while the cluster is out of reach.
func TestPowerCutsAndAnUpgradeByStick(t *testing.T) {
	b := newBox(t, qemu.BIOS)
	first := describe(t, b.build).Commit
	ballast := make([]byte, 16<<20)
	rand.Read(ballast)
	second := b.release(t, 1, map[string][]byte{"/usr/share/ballast": ballast, "/usr/etc/from-release": []byte("2")})

	var mutex sync.Mutex
	var ranges []string
	cut := make(chan struct{})
	url := b.lan.Serve(t, http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		if strings.HasSuffix(r.URL.Path, "/superblock") {
			mutex.Lock()
			ranges = append(ranges, r.Header.Get("Range"))
			if len(ranges) == 1 {
				w = &stallingWriter{w, 10 << 20, func() { <-cut }}
			}
			mutex.Unlock()
		}
		b.repository().ServeHTTP(w, r)
	}))
	letGo := sync.OnceFunc(func() { close(cut) })
	defer letGo()
	const identity = "cat /etc/machine-id /etc/ssh/ssh_host_ed25519_key.pub /var/lib/kubelet/pki/kubelet-client-current.pem /etc/mine /var/mine | sha256sum"
	shell := b.login(t)
	shell.Run(t, "echo edit >/etc/mine; echo data >/var/mine; sync")
	before, uid := shell.Run(t, identity), b.api.WaitNode(t, boxName).UID
	upgrade := func() {
		shell.Run(t, "systemd-run -p StandardOutput=tty -p StandardError=tty -p TTYPath=/dev/ttyS0 imgbuild-firstboot upgrade "+url)
	}
	waitFor := func(what, line string) {
		t.Helper()
		shell.Run(t, fmt.Sprintf("timeout %d sh -c 'until %s; do sleep 0.2; done' # %s", int(qemu.Timeout.Seconds()), line, what))
	}
	// powerCycle returns once the node is Ready on a commit.
	powerCycle := func(commit string) {
		t.Helper()
		last := b.api.WaitNode(t, boxName)
		b.PowerOff()
		b.PowerOn(t)
		b.WaitReady(t)
		b.api.WaitNode(t, boxName, kube.RebootedSince(last), kube.Ready, settledOn(commit))
		shell = b.login(t)
		t.Logf("Ready on %.12s, %v after the power came back", commit, b.Uptime())
	}

	upgrade()
	waitFor("most of the download", "find /var/lib/imgbuild/download -size +9M | grep -q .")
	letGo()
	powerCycle(first)

	upgrade()
	waitFor("the checkout", "ls -d /ostree/deploy/imgbuild/deploy/"+second+".*/usr/bin")
	powerCycle(first)
	if len(ranges) != 2 || !regexp.MustCompile(`^bytes=\d{7,8}-$`).MatchString(ranges[1]) {
		t.Errorf("the delta was asked for with the ranges %q, want it to go on from some megabytes", ranges)
	}
	shell.Expect(t, map[string]string{"journalctl -b -u imgbuild-judge -o cat": ".*the deployment of release 2 was cut short.*"})

	upgrade()
	b.WaitConsole(t, "imgbuild: Notice: release: release 2 is on trial")
	powerCycle(second)
	shell.Expect(t, map[string]string{
		identity: before, "cat /etc/from-release": "2", "ostree admin status | grep -c '^[* ] imgbuild'": "2",
		"ls /ostree/deploy/imgbuild/deploy | grep -vc origin": "2", "ls /var/lib/imgbuild/download": ".*No such file.*",
		"imgbuild-firstboot upgrade --release 1 " + url: ".*release 1 is no newer than release 2.*",
	})
	if len(ranges) != 2 {
		t.Errorf("the delta was downloaded again: %q", ranges)
	}

	third := b.release(t, 1, map[string][]byte{"/usr/etc/from-release": []byte("3")})
	stick := filepath.Join(t.TempDir(), "stick.img")
	need.Run(t, "stick", "write", stick, "--release", "latest", "--cluster", b.dir)
	b.Plug(t, stick)
	b.WaitConsole(t, "(?s)the stick may be taken out.*rebooting into release 3")
	b.controlPlane.SetCutOff(t, true)
	b.WaitConsole(t, "imgbuild: Notice: release: release 3 is on trial")
	shell = b.login(t)
	waitFor("the boot to count as good", `grep -q "boots.: true" /var/lib/imgbuild/upgrade.json`)
	time.Sleep(10 * time.Second) // Two more looks, at which it must not go back.
	b.controlPlane.SetCutOff(t, false)
	if node := b.api.WaitNode(t, boxName, kube.Ready, settledOn(third)); node.UID != uid {
		t.Error("the Node was made anew")
	}
	shell.Expect(t, map[string]string{
		identity: before, "cat /etc/from-release": "3", "ostree admin status | grep -c '^[* ] imgbuild'": "2",
		hasCommit(first): "no", hasCommit(second): "yes", "systemctl --failed --plain --no-legend": "",
	})
}
