//go:build integration

package cluster

import (
	"encoding/json"
	"errors"
	"fmt"
	"io/fs"
	"net/http"
	"os"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"imgbuild/ci/internal/need"
	"imgbuild/ci/internal/nsnode"
	"imgbuild/ci/internal/testnet"
	"imgbuild/pkg/nodeconfig"
)

const (
	timeout = 3 * time.Minute
	// endpoint is outside the range that DHCP leases.
	endpoint = "192.168.77.10"

	kubeletKubeconfig  = "/etc/kubernetes/kubelet.conf"
	kubeletCertificate = "/var/lib/kubelet/pki/kubelet-client-current.pem"
)

// newLAN has no router, which is the harder case for every program on a node.
func newLAN(t *testing.T) *testnet.Net {
	lan := testnet.New(t)
	lan.StartDHCP(t, testnet.DHCP{})
	return lan
}

func writeTemp(t *testing.T, name, text string) string {
	t.Helper()
	path := filepath.Join(t.TempDir(), name)
	must(t, os.WriteFile(path, []byte(text), 0o600))
	return path
}

// butaneFile returns a Butane config that writes one file.
func butaneFile(t *testing.T, path string, mode fs.FileMode, text string) string {
	t.Helper()
	return writeTemp(t, "config.bu", fmt.Sprintf(`variant: fcos
version: 1.5.0
storage:
  files:
    - path: %s
      mode: %#o
      contents:
        inline: %q
`, path, uint32(mode), text))
}

// butaneFor returns a Butane config that delivers a credential.
func butaneFor(t *testing.T, credential []byte) string {
	t.Helper()
	return butaneFile(t, nodeconfig.BootstrapKubeconfigPath, 0o600, string(credential))
}

func serving(body []byte) http.Handler {
	return http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) { _, _ = w.Write(body) })
}

type agentStatus struct{ State, Name string }

// waitStatus waits until "imgbuild-firstboot status --json" shows a state, with a phrase
// in its message or notices.
func waitStatus(t *testing.T, node *nsnode.Node, state, phrase string) (status agentStatus) {
	t.Helper()
	need.Eventually(t, timeout, fmt.Sprintf("the state %s with %q", state, phrase), func() error {
		output, err := node.Command(t.Context(), "imgbuild-firstboot", "status", "--json").CombinedOutput()
		if err != nil || json.Unmarshal(output, &status) != nil || status.State != state || !strings.Contains(string(output), phrase) {
			return errors.New(string(output))
		}
		return nil
	})
	return status
}

func waitFile(t *testing.T, node *nsnode.Node, path string) {
	t.Helper()
	need.Eventually(t, timeout, path, func() error {
		_, err := os.Lstat(node.Path(path))
		return err
	})
}

func wantAbsent(t *testing.T, node *nsnode.Node, paths ...string) {
	t.Helper()
	for _, path := range paths {
		if _, err := os.Lstat(node.Path(path)); !errors.Is(err, fs.ErrNotExist) {
			t.Errorf("%s should not exist (%v)", path, err)
		}
	}
}

func must(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}
