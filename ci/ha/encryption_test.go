//go:build integration && e2e

package ha

import (
	"bytes"
	"errors"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"testing"
	"time"

	corev1 "k8s.io/api/core/v1"

	"imgbuild/ci/internal/kube"
	"imgbuild/ci/internal/need"
	"imgbuild/ci/internal/nsnode"
	"imgbuild/ci/internal/testnet"
	"imgbuild/internal/api/clusterstate"
)

// says needs a command to succeed or fail, and to print each phrase.
func (s *site) says(t *testing.T, succeeds bool, line string, phrases ...string) {
	t.Helper()
	began := time.Now()
	said, err := s.try(t, strings.Fields(line)...)
	t.Logf("imgbuild %s took %s:\n%s", line, time.Since(began).Round(time.Second), said)
	if (err == nil) != succeeds || slices.ContainsFunc(phrases, func(phrase string) bool { return !strings.Contains(said, phrase) }) {
		t.Fatalf("it gives %v, and should say %q", err, phrases)
	}
}

// without takes a file out of the cluster directory while work runs.
func (s *site) without(t *testing.T, file string, work func()) {
	t.Helper()
	path := filepath.Join(s.dir, file)
	must(t, os.Rename(path, path+".away"))
	work()
	must(t, os.Rename(path+".away", path))
}

// Nodes in namespaces cannot deploy a release, so the test swaps the OS.
func TestSecretsOfAReleasedClusterAreEncrypted(t *testing.T) {
	released, work := need.Released(t), t.TempDir()
	s := &site{owner: t, lan: testnet.New(t), dir: filepath.Join(work, "test"), nodes: map[string]*nsnode.Node{}, off: map[string]bool{}}
	s.lan.StartDHCP(t, testnet.DHCP{})
	lock := filepath.Join(work, "imgbuild.lock")
	need.Output(t, exec.Command(released, "cluster", "init", s.dir, "--endpoint", endpoint))
	need.Output(t, exec.Command(released, "build", "--role", "controlplane", "--name", "cp1", "--cluster", s.dir, "--lock", lock, "-o", work))
	s.start("cp1", nsnode.Open(t, filepath.Join(work, "controlplane.iso")))
	s.api = kube.Open(t, s.lan, s.dir)
	s.api.WaitFounded(t)
	kept, deleted := s.plant(t, "kept"), s.plant(t, "deleted")
	must(t, s.api.Delete(secrets+"/deleted"))
	plain, found := s.snapshot(t, kept)
	if !found {
		t.Fatal("the search does not find a plain Secret")
	}
	s.says(t, true, "cluster apply", "upgrade the control planes first")

	// This image has no encryption key.
	image := nsnode.Build(t, "controlplane", "--lock", lock, "--name", "cp1", "--cluster", s.dir)
	s.nodes["cp1"].SwapOS(t, image)
	s.powerOn("cp1")
	s.waitMembers(t, "cp1")
	s.says(t, true, "cluster status", "Not all Secrets are encrypted")
	s.without(t, "secrets/ca.key", func() { s.says(t, true, "cluster apply", "this checkout has no CA key") })
	s.says(t, true, "cluster apply", "Back up secrets/ again", "Applied.")
	s.says(t, true, "cluster apply", "Nothing to change")
	wantSecret(t, s.api, "kept", kept)
	later := s.plant(t, "later")
	encrypted := s.wantHidden(t, kept, deleted, later)

	s.says(t, true, "cluster restore --yes "+plain, "Encrypting the Secrets")
	wantSecret(t, s.api, "kept", kept)
	waitGone(t, s.api, secrets+"/later")
	s.wantHidden(t, kept, deleted)

	s.reimage("cp1", image)
	s.waitMembers(t, "cp1")
	s.without(t, "secrets/encryption.key", func() {
		s.says(t, false, "cluster restore --yes "+encrypted, "which neither the directory nor cp1 has")
	})
	s.says(t, true, "cluster restore --yes "+encrypted)
	wantSecret(t, s.api, "later", later)
	s.wantHidden(t, kept, later)
}

func TestThreeControlPlanesBeginToEncrypt(t *testing.T) {
	s := newSite(t, endpoint, rows(three...))
	must(t, os.Remove(filepath.Join(s.dir, "secrets/encryption.key")))
	s.image = nsnode.Build(t, "controlplane", "--cluster", s.dir)
	for _, name := range three {
		s.start(name, s.image)
	}
	s.waitMembers(t, three...)
	text := s.plant(t, "before")

	s.powerCut("cp3")
	s.waitHolder(t, "cp3")
	s.says(t, true, "cluster apply", "left for a later apply, as cp3 does not serve")
	s.powerOn("cp3")
	s.waitMembers(t, three...)
	s.says(t, true, "cluster apply", "Applied.")
	s.wantHidden(t, text)
	for _, name := range three {
		if bytes.Contains(s.nodes[name].ReadFile(t, "/var/lib/etcd/member/snap/db"), []byte(text)) {
			t.Errorf("the database of %s has the Secret", name)
		}
	}

	// Its image has no key, so it takes that of the cluster.
	s.reimage("cp2", s.image)
	s.waitMembers(t, three...)
	for _, name := range three {
		wantSecret(t, s.apiAt(t, s.lan, addressOf(name)), "before", text)
	}
	s.says(t, true, "cluster apply", "Nothing to change")
}

// waitReported waits until nodes have told the cluster which settings they follow.
func (s *site) waitReported(t *testing.T, names ...string) {
	t.Helper()
	for _, name := range names {
		s.api.WaitNode(t, name, kube.Ready, func(node corev1.Node) error {
			if node.Annotations[clusterstate.SettingsReportAnnotation] == "" {
				return errors.New("it has no report")
			}
			return nil
		})
	}
}
