package controlplane

import (
	"crypto/ed25519"
	"errors"
	"path/filepath"
	"strings"
	"testing"
	"testing/synctest"

	"imgbuild/firstboot/internal/nodetest"
	"imgbuild/internal/api/clusterkeys"
	"imgbuild/internal/api/clustertls"
	"imgbuild/internal/sys/fileio"
)

func TestNewAuthoritiesAreInstalledWholeByTheNextAgent(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		w := &world{t: t}
		w.start(planes[0])
		w.awaitServing(clusterOf(planes[0]))
		m := w.machines[0]
		signer := clusterkeys.Signer{Key: []byte("key"), Trusted: []byte(nodetest.NewAuthority(t).PEM + nodetest.NewAuthority(t).PEM)}
		next := clusterkeys.Authorities{Cluster: signer, FrontProxy: signer, Etcd: signer, ServiceAccount: signer}
		must(t, port{m.supervisor}.setAuthorities(next))
		w.await("the restart", func() bool { return strings.Contains(m.supervisor.observe().message, "new CAs") })
		if fileio.Exists(m.root, clustertls.PKIDir) {
			t.Error("a file has changed under the agent that runs")
		}

		// As if an earlier agent had lost power after the first file.
		_, err := fileio.Keep(filepath.Join(m.root, next.Files()[0].Path), signer.Trusted, 0o644)
		must(t, errors.Join(err, installAuthorities(t.Context(), m.root, fakeUnits{m})))
		installed, err := clusterkeys.ReadAuthorities(m.root)
		if err != nil || installed.Digest() != next.Digest() || fileio.Exists(m.root, nextAuthoritiesPath) {
			t.Errorf("it has %v, want %v (%v)", installed, next, err)
		}
		if signing := fileio.Text(m.root, clusterkeys.SigningCAPath); strings.Count(signing, "BEGIN") != 1 || !strings.HasPrefix(string(signer.Trusted), signing) {
			t.Errorf("the controller manager would sign with %s", signing)
		}
		w.locked(func() {
			if m.controller {
				t.Error("the controller runs on with the old CA")
			}
		})
	})
}

func TestARestoreKeepsTodaysTrustAndRevokedReleaseKeys(t *testing.T) {
	old, today := clusterOf(planes...), clusterOf(planes...)
	old.Trust.CAs, today.Trust.CAs = "stolen", "new"
	today.ReleaseKeys.Revoked = []ed25519.PublicKey{{1}}
	now, err := newSpec(today)
	must(t, err)
	if got := withControlPlanesOf(now, old); got.Trust != today.Trust || !got.ReleaseKeys.Equal(today.ReleaseKeys) {
		t.Errorf("got %v and %v", got.Trust, got.ReleaseKeys)
	}
}
