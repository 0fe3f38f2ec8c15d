package blueprint

import (
	"encoding/json"
	"encoding/pem"
	"errors"
	"io/fs"
	"net/http/httptest"
	"os"
	"path/filepath"
	"reflect"
	"slices"
	"strings"
	"testing"

	"golang.org/x/text/encoding/unicode"

	"imgbuild/blueprints"
	"imgbuild/pkg/nodeconfig"
)

func write(t *testing.T, text string) string {
	t.Helper()
	path := filepath.Join(t.TempDir(), "bp.toml")
	if err := os.WriteFile(path, []byte(text), 0o600); err != nil {
		t.Fatal(err)
	}
	return path
}

func load(t *testing.T, text string) *Blueprint {
	t.Helper()
	b, err := Load(nodeconfig.Worker, write(t, text))
	if err != nil {
		t.Fatal(err)
	}
	return b
}

func equal[T any](t *testing.T, got, want T) {
	t.Helper()
	if !reflect.DeepEqual(got, want) {
		t.Errorf("got  %+v\nwant %+v", got, want)
	}
}

func TestBuiltInBlueprintsAreValid(t *testing.T) {
	names, _ := fs.Glob(blueprints.Files, "examples/*")
	for _, name := range append(names, "worker.toml", "controlplane.toml") {
		text, err := blueprints.Files.ReadFile(name)
		if _, parseErr := Parse(name, text); errors.Join(err, parseErr) != nil {
			t.Error(err, parseErr)
		}
	}
}

// A key that is added to a role's blueprint must be added to merge too.
func TestMergeKeepsAllOfARole(t *testing.T) {
	var packages [][]Package
	for _, role := range []nodeconfig.Role{nodeconfig.Worker, nodeconfig.ControlPlane} {
		b, err := Load(role, "")
		if err != nil {
			t.Fatal(err)
		}
		equal(t, merge(b, &Blueprint{}), b)
		packages = append(packages, b.Packages)
	}
	equal(t, packages[0], packages[1])
}

func TestUsersBlueprintGoesOverTheRoles(t *testing.T) {
	b := load(t, `name = "mine"
distro = ""
modules = []
groups = []
packages = [
  { name = "tmux", version = "*" },
  { name = "sudo", version = "1.9*" },
]
[customizations.services]
enabled = ["fstrim.timer", "getty@ttyS1"]
masked = ["ssh"]
[kubernetes]
version = "v1.33.4"
`)
	equal(t, []string{b.Name, b.Distro, b.Kubernetes.Version}, []string{"mine", "debian-13", "1.33.4"})
	equal(t, b.Packages, []Package{{Name: "openssh-server"}, {Name: "sudo", Version: "1.9*"}, {Name: "tmux"}})
	equal(t, b.Customizations.Services, Services{Enabled: []string{"fstrim.timer", "getty@ttyS1.service"}, Masked: []string{"ssh.service"}})

	for _, want := range []struct {
		field, value, file string
		line               int
	}{
		{"packages", "sudo", "bp.toml", 7},
		{"packages", "openssh-server", "built-in worker.toml", 9},
		{"customizations.services.enabled", "getty@ttyS1.service", "bp.toml", 10},
		{"kubernetes.version", "other", "bp.toml", 13},
		{"join.url", "", "bp.toml", 0},
	} {
		if file, line := b.Where(want.field, want.value); filepath.Base(file) != want.file || line != want.line {
			t.Errorf("got %s:%d, want %+v", file, line, want)
		}
	}
}

const everyday = `[customizations]
hostname = "Node-1"
kernel.append = 'quiet  dyndbg="file a.c +p"'
firewall.ports = ["SSH:tcp", "30000-32767:udp", "iscsi-target:tcp"]
[[customizations.directories]]
path = "/opt/app/"
user = 1200
group = "staff"
[[customizations.files]]
path = "/usr/bin/hello"
mode = "4755"
data = """
é
"""
[node.labels]
app.tier = "web"
"example.com/rack" = 7
version = 1.10
ssd = true
since = 2024-01-31
`

func TestValuesAreNormalised(t *testing.T) {
	b := load(t, everyday)
	c := b.Customizations
	equal(t, c.Hostname, "node-1")
	equal(t, c.Kernel.Args(), []string{"quiet", `dyndbg="file a.c +p"`})
	equal(t, c.Firewall.OpenPorts(), []PortRange{{22, 22, "tcp"}, {30000, 32767, "udp"}, {3260, 3260, "tcp"}})
	equal(t, c.Directories, []Directory{{Path: "/opt/app", User: "1200", Group: "staff"}})
	equal(t, []uint32{c.Directories[0].UnixMode(), c.Files[0].UnixMode()}, []uint32{0o755, 0o4755})
	equal(t, []bool{c.Directories[0].InOS(), c.Files[0].InOS(), File{Path: "/usr/local/x"}.InOS(), File{Path: "/usr/locale"}.InOS()},
		[]bool{false, true, false, true})
	equal(t, b.Node.Labels, map[string]string{"app.tier": "web", "example.com/rack": "7", "version": "1.10", "ssd": "true", "since": "2024-01-31"})
}

func TestAFileSavedOnWindowsIsTheSame(t *testing.T) {
	saved, err := unicode.UTF16(unicode.LittleEndian, unicode.UseBOM).NewEncoder().String(strings.ReplaceAll(everyday, "\n", "\r\n"))
	if err != nil {
		t.Fatal(err)
	}
	got, _ := json.Marshal(load(t, saved))
	want, _ := json.Marshal(load(t, everyday))
	equal(t, string(got), string(want))
}

func TestRelativePathsStartAtTheBlueprint(t *testing.T) {
	path := write(t, "kubernetes.source = 'local'\n[[containers]]\nsource = 'oci:./local'\nname = 'example.com/app:1'\n")
	local := filepath.Join(filepath.Dir(path), "local")
	if err := os.Mkdir(local, 0o755); err != nil {
		t.Fatal(err)
	}
	b, err := Load(nodeconfig.Worker, path)
	if err != nil {
		t.Fatal(err)
	}
	equal(t, []string{b.Kubernetes.Source, b.Containers[0].Source}, []string{local, "oci:" + local})
}

func TestAnIndentedCertificateIsCleaned(t *testing.T) {
	server := httptest.NewTLSServer(nil)
	server.Close()
	clean := string(pem.EncodeToMemory(&pem.Block{Type: "CERTIFICATE", Bytes: server.Certificate().Raw}))
	b := load(t, "customizations.cacerts.pem_certs = ['''\n  "+strings.ReplaceAll(clean+clean, "\n", "\n  ")+"''']")
	equal(t, b.Customizations.CACerts.PEMCerts, []string{clean + clean})
}

func TestPasswordIsHashed(t *testing.T) {
	hashed := []string{"$6$salt$" + strings.Repeat("a", 86), "$y$j9T$salt$" + strings.Repeat("a", 43), "$2b$10$" + strings.Repeat("a", 53), "!", "*"}
	for _, text := range append(hashed, "plain text", "$ecret", "!word") {
		b := load(t, "[[customizations.user]]\nname = 'a'\npassword = '"+text+"'")
		equal(t, b.Customizations.Users[0].PasswordIsHashed(), slices.Contains(hashed, text))
	}
}
