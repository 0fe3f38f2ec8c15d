//go:build integration && e2e

package upgrade

import (
	"errors"
	"fmt"
	"net/http"
	"os/exec"
	"path"
	"path/filepath"
	"regexp"
	"strings"
	"testing"

	corev1 "k8s.io/api/core/v1"

	"imgbuild/ci/internal/kube"
	"imgbuild/ci/internal/need"
	"imgbuild/ci/internal/nsnode"
	"imgbuild/ci/internal/qemu"
	"imgbuild/ci/internal/testnet"
	"imgbuild/internal/api/clusterstate"
	"imgbuild/internal/api/release"
)

const (
	boxName    = "box"
	boxAddress = "192.168.77.21"
)

// box is a worker VM on release 1, beside a control plane in namespaces.
type box struct {
	*qemu.VM
	lan          *testnet.Net
	api          *kube.Client
	controlPlane *nsnode.Node
	key          qemu.Key
	dir, build   string
}

func newBox(t *testing.T, firmware qemu.Firmware) *box {
	b := &box{lan: testnet.New(t), key: qemu.NewKey(t), dir: need.Cluster(t, endpoint)}
	b.lan.StartDHCP(t, testnet.DHCP{Router: true})
	out := t.TempDir()
	need.Run(t, "build", "--role=worker", "--format=qcow2,ostree", "-o", out, "--cluster", b.dir, "--name", boxName,
		"--address", boxAddress+testnet.PrefixLength, "--gateway", testnet.Host, "--ssh-key", b.key.File)
	b.build = filepath.Join(out, "worker.ostree")
	b.VM = qemu.Start(t, b.lan, qemu.Machine{Disk: filepath.Join(out, "worker.qcow2"), Firmware: firmware})
	b.controlPlane = nsnode.Start(t, b.lan, nsnode.Build(t, "controlplane", "--cluster", b.dir, "--name", "cp"), nsnode.Options{})
	need.Run(t, "release", "create", b.build, "--cluster", b.dir)
	b.api = kube.Open(t, b.lan, b.dir)
	b.api.Timeout = 2 * qemu.Timeout
	b.api.WaitNode(t, boxName, kube.Ready, settledOn(describe(t, b.build).Commit))
	return b
}

func (b *box) login(t *testing.T) qemu.Shell { return b.key.Login(t, b.lan, "root", boxAddress) }

func (b *box) repository() http.Handler {
	return http.FileServer(http.Dir(filepath.Join(b.dir, "releases")))
}

// release makes the next one: the first build with other files. It returns the commit.
func (b *box) release(t *testing.T, deltas int, files map[string][]byte) string {
	t.Helper()
	variant, first := filepath.Join(t.TempDir(), "worker.ostree"), describe(t, b.build)
	need.Output(t, exec.Command("cp", "--archive", "--link", b.build, variant))
	commitFiles(t, variant, first, files, "--tree=ref="+first.Commit)
	need.Run(t, "release", "create", variant, "--cluster", b.dir, fmt.Sprint("--deltas=", deltas))
	return describe(t, variant).Commit
}

// bootFile returns the path and the content of the first build's kernel or initramfs.
func (b *box) bootFile(t *testing.T, name string) (string, []byte) {
	commit := describe(t, b.build).Commit
	file := path.Join(regexp.MustCompile(`/usr/lib/modules/\S+`).FindString(ostree(t, b.build, "ls", commit, "/usr/lib/modules")), name)
	return file, []byte(need.Output(t, exec.Command("ostree", "--repo="+b.build, "cat", commit, file)))
}

func reportOf(node corev1.Node) (clusterstate.NodeRelease, error) {
	return clusterstate.Decode[clusterstate.NodeRelease](node.Annotations[clusterstate.ReleaseAnnotation])
}

// settledOn holds for a node that runs a commit, is past its trial, and takes pods.
func settledOn(commit string) kube.Check {
	return func(node corev1.Node) error {
		report, err := reportOf(node)
		if err != nil || report.Running.Commit != commit || report.Phase != "" && report.Phase != clusterstate.PhaseFailed || node.Spec.Unschedulable {
			return errors.Join(err, fmt.Errorf("it reports %+v, and has unschedulable=%t", report, node.Spec.Unschedulable))
		}
		return nil
	}
}

func rejected(commit, reason string) kube.Check {
	return func(node corev1.Node) error {
		report, _ := reportOf(node)
		if rejection, found := clusterstate.RejectionOf(commit, report.Rejected); !found || !strings.Contains(rejection.Reason, reason) {
			return fmt.Errorf("it reports %+v", report)
		}
		return nil
	}
}

// hasCommit is a command line that prints yes or no.
func hasCommit(commit string) string {
	return "test -e /ostree/repo/" + release.CommitPath(commit) + " && echo yes || echo no"
}
