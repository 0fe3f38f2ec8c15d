package clusterdir

import (
	"crypto/tls"
	"crypto/x509"
	"errors"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"imgbuild/internal/api/clusterkeys"
	"imgbuild/internal/api/clustertls"
	"imgbuild/internal/api/joinfile"
	"imgbuild/internal/sys/fileio"
	"imgbuild/internal/testutil/testneed"
)

// onNode returns the CA as a control plane with the directory's present files has it.
func onNode(t *testing.T, c *Cluster) *clustertls.Authority {
	root := t.TempDir()
	files, err := c.ControlPlaneFiles()
	testneed.Must(t, err)
	for _, file := range files {
		_, err := fileio.Keep(filepath.Join(root, file.Path), file.Data, file.Mode)
		testneed.Must(t, err)
	}
	installed, err := clusterkeys.ReadAuthorities(root)
	testneed.Must(t, errors.Join(err, installed.Check()))
	authority, err := clustertls.LoadAuthority(filepath.Join(root, clustertls.PKIDir))
	testneed.Must(t, err)
	return authority
}

func chainOf(t *testing.T, authority *clustertls.Authority) []*x509.Certificate {
	issued, err := authority.Issue("cp", clustertls.ControlPlanes)
	testneed.Must(t, err)
	chain, err := x509.ParseCertificates(slices.Concat(issued.Certificate...))
	testneed.Must(t, err)
	return chain
}

// accepts reports whether a server of one control plane takes a client of another.
func accepts(t *testing.T, server, client *clustertls.Authority) bool {
	chain := chainOf(t, client)
	_, err := chain[0].Verify(x509.VerifyOptions{Roots: clustertls.Pool(server.Trusted()...), Intermediates: clustertls.Pool(chain[1:]...)})
	return err == nil
}

// rotate returns a control plane from before, and one of each phase.
func rotate(t *testing.T, c *Cluster) []*clustertls.Authority {
	steps := []*clustertls.Authority{onNode(t, c)}
	r, err := c.NewRotation()
	testneed.Must(t, err)
	for ; r.Phase <= DropOld; r.Phase++ {
		testneed.Must(t, c.SaveRotation(r))
		steps = append(steps, onNode(t, c))
	}
	testneed.Must(t, c.EndRotation())
	return steps
}

func TestNeighbouringPhasesWorkTogetherAndTheLastRefusesTheOldCA(t *testing.T) {
	steps := rotate(t, newDirectory(t))
	for i := range steps[1:] {
		if !accepts(t, steps[i], steps[i+1]) || !accepts(t, steps[i+1], steps[i]) {
			t.Errorf("phase %d does not work with the one before", i+1)
		}
	}
	if accepts(t, steps[DropOld], steps[0]) {
		t.Error("the old CA is still accepted")
	}
}

func TestEveryFormerPinLeadsToTodaysCAAndToNoOther(t *testing.T) {
	c := newDirectory(t)
	first := c.Join()
	stolen := rotate(t, c)[0]
	rotate(t, c)
	rotate(t, c)
	join, served := c.Join(), chainOf(t, onNode(t, c))
	if len(join.CAPins) != 1 || len(join.FormerCAPins) != 3 || !join.Continues(first) || first.Continues(join) {
		t.Fatalf("%v follows %v", join, first)
	}
	// The history is public, so anybody can show it.
	stranger := append(chainOf(t, onNode(t, newDirectory(t))), served[1:]...)
	for _, pin := range join.AllPins() {
		if ca, err := clustertls.PinnedCA(tls.ConnectionState{PeerCertificates: served}, []string{pin}); err != nil || joinfile.Pin(ca) != join.CAPins[0] {
			t.Errorf("%s does not lead to today's CA (%v)", pin, err)
		}
		if _, err := clustertls.PinnedCA(tls.ConnectionState{PeerCertificates: stranger}, []string{pin}); err == nil {
			t.Errorf("%s leads to another cluster", pin)
		}
	}
	if _, err := clustertls.PinnedCA(tls.ConnectionState{PeerCertificates: append(chainOf(t, stolen), served[1:]...)}, join.CAPins); err == nil {
		t.Error("today's pin leads to a former CA")
	}
	api, err := c.API()
	testneed.Must(t, err)
	if !slices.Equal(api.CAPins(), join.CAPins) || !slices.Equal(api.FirstCAPins(), first.CAPins) || !slices.Equal(api.AllCAPins(), join.AllPins()) {
		t.Errorf("the kubeconfig tells %v and %v", api.FirstCAPins(), api.AllCAPins())
	}
}

func TestARotationLeavesNoOldKeyInTheDirectory(t *testing.T) {
	c := newDirectory(t)
	old, err := c.Authorities()
	testneed.Must(t, err)
	rotate(t, c)
	entries, err := os.ReadDir(filepath.Join(c.dir, secretsDir))
	testneed.Must(t, err)
	for _, entry := range entries {
		for name, data := range secretFiles(old) {
			if entry.Name() == rotationFile || fileio.Text(c.dir, secretsDir, entry.Name()) == strings.TrimSpace(string(data)) && entry.Name() != clustertls.HistoryFile {
				t.Errorf("%s has the old %s", entry.Name(), name)
			}
		}
	}
	if spec, _, err := Check(c.dir); err != nil || spec.Trust.Issuer != fileio.Text(c.dir, publicCAFile)+"\n" {
		t.Errorf("the directory compiles to the trust %v (%v)", spec.Trust, err)
	}
}

func TestARotationThatWasCutShortInTheDirectoryGoesOn(t *testing.T) {
	c := newDirectory(t)
	r, err := c.NewRotation()
	testneed.Must(t, err)
	other, err := c.NewRotation()
	testneed.Must(t, err)
	old := fileio.Text(c.AdminPath())
	r.Phase = DropOld
	testneed.Must(t, c.SaveRotation(r))
	testneed.Must(t, os.WriteFile(c.AdminPath(), []byte(old), 0o600))
	if _, err := c.API(); err == nil || !strings.Contains(err.Error(), "rotate-ca") {
		t.Errorf("with the old kubeconfig: %v", err)
	}
	if err := c.SaveRotation(other); err == nil {
		t.Error("a second rotation has replaced the keys of the first")
	}
	stored, found, err := c.Rotation()
	testneed.Must(t, errors.Join(err, c.SaveRotation(stored)))
	if _, err := c.API(); err != nil || !found {
		t.Errorf("after going on: %v", err)
	}

	testneed.Must(t, os.WriteFile(filepath.Join(c.dir, secretsDir, rotationFile), []byte(`{"version":1,"phase":2}`), 0o600))
	if _, err := c.ControlPlaneFiles(); err == nil || !strings.Contains(err.Error(), "damaged") {
		t.Errorf("with a rotation that has no keys: %v", err)
	}
}
