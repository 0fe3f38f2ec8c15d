//go:build integration && e2e

package apps

import (
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"
	"time"

	"imgbuild/ci/internal/kube"
	"imgbuild/ci/internal/need"
	"imgbuild/ci/internal/nsnode"
	"imgbuild/ci/internal/shop"
	"imgbuild/ci/internal/testnet"
	"imgbuild/internal/testutil/testneed"
)

const (
	endpoint       = "192.168.77.10"
	serviceAddress = "192.168.77.50"
	timeout        = 3 * time.Minute
)

var must = testneed.Must

// site is a control plane and two workers in namespaces.
type site struct {
	lan          *testnet.Net
	dir          string
	api          *kube.Client
	controlPlane *nsnode.Node
	workers      map[string]*nsnode.Node
}

func newSite(t *testing.T) *site {
	s := &site{lan: testnet.New(t), dir: need.Cluster(t, endpoint), workers: map[string]*nsnode.Node{}}
	s.lan.StartDHCP(t, testnet.DHCP{Router: true})
	s.controlPlane = nsnode.Start(t, s.lan, nsnode.Build(t, "controlplane", "--cluster", s.dir, "--name=cp"), nsnode.Options{})
	image := nsnode.Build(t, "worker", "--cluster", s.dir)
	for _, name := range []string{"w1", "w2"} {
		s.workers[name] = nsnode.Start(t, s.lan, image.Personalize(t, "--cluster", s.dir, "--name", name), nsnode.Options{})
	}
	s.api = kube.Open(t, s.lan, s.dir)
	for _, name := range []string{"cp", "w1", "w2"} {
		s.api.WaitNode(t, name, kube.Ready)
	}
	return s
}

func (s *site) try(t *testing.T, line string) (string, error) {
	said, err := s.lan.Command(t.Context(), need.Imgbuild(t), append(strings.Fields(line), "--cluster", s.dir)...).CombinedOutput()
	return string(said), err
}

// run needs a command to succeed or fail, and to say each phrase.
func (s *site) run(t *testing.T, succeeds bool, line string, phrases ...string) {
	t.Helper()
	said, err := s.try(t, line)
	if (err == nil) != succeeds || strings.Contains(said, shop.Password) || slices.ContainsFunc(phrases, func(phrase string) bool { return !strings.Contains(said, phrase) }) {
		t.Fatalf("imgbuild %s gives %v, want %q in:\n%s", line, err, phrases, said)
	}
}

func (s *site) put(t *testing.T, name, text string) {
	must(t, os.WriteFile(filepath.Join(s.dir, name), []byte(text), 0o644))
}

func (s *site) expectKubectl(t *testing.T, args, phrase string) {
	t.Helper()
	s.api.Expect(t, s.controlPlane.Shell, kube.Kubectl+args, phrase)
}

func (s *site) waitGone(t *testing.T, path string) {
	t.Helper()
	need.Eventually(t, timeout, path+" to go", func() error {
		if err := s.api.Get(path, &struct{}{}); !errors.Is(err, kube.ErrNotFound) {
			return fmt.Errorf("it is there (%w)", err)
		}
		return nil
	})
}
