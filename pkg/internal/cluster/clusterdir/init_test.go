package clusterdir

import (
	"bytes"
	"crypto/tls"
	"crypto/x509"
	"io/fs"
	"maps"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"k8s.io/client-go/tools/clientcmd"

	"imgbuild/pkg/nodeconfig"
)

func must(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func wantError(t *testing.T, err error, phrases ...string) {
	t.Helper()
	for _, phrase := range phrases {
		if err == nil || !strings.Contains(err.Error(), phrase) {
			t.Errorf("got the error %v, want one with %q", err, phrase)
		}
	}
}

func initAt(dir string) (*Cluster, error) {
	settings, err := NewSettings(dir, nodeconfig.Cluster{Endpoint: "192.0.2.10"})
	if err != nil {
		return nil, err
	}
	return Init(dir, settings)
}

func newCluster(t *testing.T) *Cluster {
	t.Helper()
	c, err := initAt(filepath.Join(t.TempDir(), "sites", "My Lab"))
	must(t, err)
	return c
}

// writeFiles takes paths relative to dir.
func writeFiles(t *testing.T, dir string, files map[string]string) {
	t.Helper()
	for name, text := range files {
		path := filepath.Join(dir, name)
		must(t, os.MkdirAll(filepath.Dir(path), 0o755))
		must(t, os.WriteFile(path, []byte(text), 0o644))
	}
}

func snapshot(t *testing.T, dir string) map[string]string {
	t.Helper()
	files := map[string]string{}
	must(t, fs.WalkDir(os.DirFS(dir), ".", func(path string, entry fs.DirEntry, err error) error {
		if err != nil || entry.IsDir() {
			return err
		}
		data, err := os.ReadFile(filepath.Join(dir, path))
		files[path] = string(data)
		return err
	}))
	return files
}

func TestInitKeepsKeysPrivate(t *testing.T) {
	c := newCluster(t)
	want := nodeconfig.Cluster{Name: "my-lab", Endpoint: "192.0.2.10:6443",
		PodSubnet: "10.244.0.0/16", ServiceSubnet: "10.96.0.0/12", DNSDomain: "cluster.local"}
	if c.NodeConfig() != want {
		t.Errorf("the settings are %+v", c.NodeConfig())
	}
	modes := map[string]fs.FileMode{secretsDir: 0o700}
	for path, text := range snapshot(t, c.dir) {
		if filepath.Dir(path) == secretsDir {
			modes[path] = 0o600
		} else if strings.Contains(text, "PRIVATE") {
			t.Errorf("%s holds a key", path)
		}
	}
	for path, mode := range modes {
		info, err := os.Stat(filepath.Join(c.dir, path))
		must(t, err)
		if info.Mode().Perm() != mode {
			t.Errorf("%s has the mode %v", path, info.Mode())
		}
	}
	if entries, _ := os.ReadDir(filepath.Dir(c.dir)); len(entries) != 1 {
		t.Errorf("there are leftovers beside the directory: %v", entries)
	}
}

func TestAdminIsTrustedByAClockThatIsBehind(t *testing.T) {
	text, err := newCluster(t).AdminKubeconfig()
	must(t, err)
	config, err := clientcmd.RESTConfigFromKubeConfig(text)
	must(t, err)
	admin, err := tls.X509KeyPair(config.CertData, config.KeyData)
	must(t, err)
	roots := x509.NewCertPool()
	roots.AppendCertsFromPEM(config.CAData)
	_, err = admin.Leaf.Verify(x509.VerifyOptions{
		Roots: roots, CurrentTime: time.Now().AddDate(0, 0, -7), KeyUsages: []x509.ExtKeyUsage{x509.ExtKeyUsageClientAuth}})
	must(t, err)
}

func TestInitOverwritesNothing(t *testing.T) {
	for _, name := range []string{settingsFile, publicCAFile, "secrets/ca.key"} {
		dir := t.TempDir()
		must(t, os.MkdirAll(filepath.Dir(filepath.Join(dir, name)), 0o755))
		must(t, os.WriteFile(filepath.Join(dir, name), []byte("mine"), 0o600))
		_, err := initAt(dir)
		wantError(t, err, "already exists")
		if after := snapshot(t, dir); !maps.Equal(after, map[string]string{name: "mine"}) {
			t.Errorf("beside %s there is now %v", name, slices.Sorted(maps.Keys(after)))
		}
	}
}

func TestInitInARepository(t *testing.T) {
	dir := t.TempDir()
	must(t, os.WriteFile(filepath.Join(dir, ignoreFile), []byte("*.iso\n"), 0o644))
	_, err := initAt(dir)
	must(t, err)
	if files := snapshot(t, dir); files[ignoreFile] != "*.iso\n" || files["secrets/.gitignore"] != "*\n" {
		t.Errorf("the ignore files hold %q and %q", files[ignoreFile], files["secrets/.gitignore"])
	}
}

func TestOneOfManyInitsWins(t *testing.T) {
	for _, dir := range []string{t.TempDir(), filepath.Join(t.TempDir(), "new")} {
		var group sync.WaitGroup
		var winners atomic.Int32
		for range 4 {
			group.Go(func() {
				if _, err := initAt(dir); err == nil {
					winners.Add(1)
				}
			})
		}
		group.Wait()
		c, err := Open(dir)
		must(t, err)
		if _, err := c.ControlPlaneFiles(); err != nil || winners.Load() != 1 {
			t.Errorf("%d runs succeeded, and left: %v", winners.Load(), err)
		}
	}
}

func TestCheckoutWithoutSecretsServesWorkers(t *testing.T) {
	made := newCluster(t)
	must(t, os.RemoveAll(filepath.Join(made.dir, secretsDir)))
	c, err := Open(made.dir)
	must(t, err)
	if !slices.Equal(c.Join().CAPins, made.Join().CAPins) {
		t.Errorf("the pins are %v", c.Join().CAPins)
	}
	_, err = c.ControlPlaneFiles()
	wantError(t, err, "git leaves it out")
}

func TestFilesSavedOnWindowsMeanTheSame(t *testing.T) {
	clean := newCluster(t)
	want, err := clean.ControlPlaneFiles()
	must(t, err)
	for path, text := range snapshot(t, clean.dir) {
		utf16 := []byte{0xff, 0xfe}
		for _, b := range []byte(strings.ReplaceAll(text, "\n", "\r\n")) {
			utf16 = append(utf16, b, 0)
		}
		must(t, os.WriteFile(filepath.Join(clean.dir, path), utf16, 0o600))
	}
	c, err := Open(clean.dir)
	must(t, err)
	got, err := c.ControlPlaneFiles()
	must(t, err)
	if c.NodeConfig() != clean.NodeConfig() || !slices.EqualFunc(got, want, func(a, b File) bool { return bytes.Equal(a.Data, b.Data) }) {
		t.Error("the result differs")
	}
	_, err = c.API()
	must(t, err)
}

func TestMixedUpSecretsAreRefused(t *testing.T) {
	c, other := newCluster(t), snapshot(t, newCluster(t).dir)
	for _, path := range []string{"secrets/ca.crt", "secrets/ca.key", "secrets/etcd-ca.key", "secrets/admin.kubeconfig"} {
		must(t, os.WriteFile(filepath.Join(c.dir, path), []byte(other[path]), 0o600))
	}
	must(t, os.WriteFile(filepath.Join(c.dir, "secrets/sa.key"), nil, 0o600))
	_, err := c.ControlPlaneFiles()
	wantError(t, err, "ca.crt: it belongs to another cluster", "etcd-ca.key: it is not the key of", "sa.key: it does not hold a private key")
	_, err = c.AdminKubeconfig()
	wantError(t, err, "admin.kubeconfig: it belongs to another cluster")
}

func TestAdminKubeconfigFollowsAnEditedEndpoint(t *testing.T) {
	dir := newCluster(t).dir
	edited := strings.Replace(snapshot(t, dir)[settingsFile], "192.0.2.10:6443", "api.example.com", 1)
	must(t, os.WriteFile(filepath.Join(dir, settingsFile), []byte(edited), 0o644))
	c, err := Open(dir)
	must(t, err)
	if text, err := c.AdminKubeconfig(); !bytes.Contains(text, []byte("server: https://api.example.com:6443\n")) {
		t.Errorf("the kubeconfig has another server (%v)", err)
	}
}
