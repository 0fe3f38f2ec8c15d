//go:build integration && e2e

package baddays

import (
	"crypto/rand"
	"crypto/tls"
	"crypto/x509"
	"encoding/json"
	"encoding/pem"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"sync"
	"testing"
	"time"

	"imgbuild/ci/internal/kube"
	"imgbuild/ci/internal/need"
	"imgbuild/ci/internal/nsnode"
	"imgbuild/ci/internal/testnet"
	"imgbuild/internal/api/diagnosis"
)

const (
	timeout            = 5 * time.Minute
	endpoint           = "192.168.77.10"
	kubeletCertificate = "/var/lib/kubelet/pki/kubelet-client-current.pem"
)

// site is a cluster on a LAN without a router.
type site struct {
	lan                       *testnet.Net
	dir                       string
	api                       *kube.Client
	controlPlane              *nsnode.Node
	controlPlaneImage, worker nsnode.Image
}

func newLAN(t *testing.T) *testnet.Net {
	lan := testnet.New(t)
	lan.StartDHCP(t, testnet.DHCP{})
	return lan
}

func newSite(t *testing.T) *site {
	s := &site{lan: newLAN(t), dir: need.Cluster(t, endpoint)}
	s.controlPlaneImage = nsnode.Build(t, "controlplane", "--cluster", s.dir, "--name", "cp")
	s.controlPlane = nsnode.Start(t, s.lan, s.controlPlaneImage, nsnode.Options{})
	s.worker, s.api = nsnode.Build(t, "worker"), kube.Open(t, s.lan, s.dir)
	s.api.Timeout = timeout
	s.api.WaitFounded(t)
	return s
}

// join returns a worker once it is Ready.
func (s *site) join(t *testing.T, name string, flags ...string) *nsnode.Node {
	t.Helper()
	node := nsnode.Start(t, s.lan, s.worker.Personalize(t, append(flags, "--cluster", s.dir, "--name", name)...), nsnode.Options{})
	waitReady(t, node)
	return node
}

func (s *site) imgbuild(t *testing.T, args ...string) string {
	t.Helper()
	said, _ := s.lan.Command(t.Context(), need.Imgbuild(t), append(args, "--cluster", s.dir)...).CombinedOutput()
	return string(said)
}

type agentStatus struct {
	State, Name string
	Diagnosis   diagnosis.Diagnosis
}

// readStatus starts no process, and so may be asked often.
func readStatus(node *nsnode.Node) (status agentStatus, text string) {
	data, _ := os.ReadFile(node.Path("/run/imgbuild/status.json"))
	_ = json.Unmarshal(data, &status) // The agent may not have started.
	return status, string(data)
}

func waitStatus(t *testing.T, node *nsnode.Node, what string, holds func(agentStatus) bool) (status agentStatus) {
	t.Helper()
	need.Eventually(t, timeout, what, func() error {
		var text string
		status, text = readStatus(node)
		if !holds(status) {
			return errors.New(text)
		}
		return nil
	})
	return status
}

func waitReady(t *testing.T, node *nsnode.Node) (name string) {
	t.Helper()
	return waitStatus(t, node, "Ready", func(s agentStatus) bool { return s.State == "Ready" }).Name
}

func waitCode(t *testing.T, node *nsnode.Node, code diagnosis.Code, phrase string) string {
	t.Helper()
	found := waitStatus(t, node, fmt.Sprintf("[%s] with %q", code, phrase), func(s agentStatus) bool {
		return s.Diagnosis.Code == code && strings.Contains(s.Diagnosis.String(), phrase)
	}).Diagnosis
	t.Log(found)
	if found.Remedy == "" {
		t.Error("it has no remedy")
	}
	return found.String()
}

// redated returns a PEM file in which the first certificate ends at another time. ca is a path without its suffix.
func redated(t *testing.T, text []byte, ca string, end time.Time) []byte {
	t.Helper()
	authority, err := tls.LoadX509KeyPair(ca+".crt", ca+".key")
	must(t, err)
	block, rest := pem.Decode(text)
	certificate, err := x509.ParseCertificate(block.Bytes)
	must(t, err)
	certificate.NotBefore, certificate.NotAfter = end.AddDate(-1, 0, 0), end
	block.Bytes, err = x509.CreateCertificate(rand.Reader, certificate, authority.Leaf, certificate.PublicKey, authority.PrivateKey)
	must(t, err)
	return append(pem.EncodeToMemory(block), rest...)
}

// redate changes a file of a running node, and for a link the file that it leads to.
func redate(t *testing.T, node *nsnode.Node, path, ca string, end time.Time) {
	t.Helper()
	path = strings.TrimSpace(node.Run(t, "realpath", path))
	node.WriteFile(t, path, redated(t, node.ReadFile(t, path), ca, end))
}

func writeTemp(t *testing.T, name, text string) string {
	t.Helper()
	path := filepath.Join(t.TempDir(), name)
	must(t, os.WriteFile(path, []byte(text), 0o600))
	return path
}

func runTogether(t *testing.T, tests map[string]func(*testing.T)) {
	t.Run("together", func(t *testing.T) {
		var running sync.WaitGroup
		for name, test := range tests { // They mostly wait, so the number of cores is no limit.
			running.Go(func() { t.Run(name, test) })
		}
		running.Wait()
	})
}

func must(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}
