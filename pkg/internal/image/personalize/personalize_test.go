package personalize

import (
	"bytes"
	"encoding/pem"
	"fmt"
	"maps"
	"net/http/httptest"
	"os"
	"path/filepath"
	"reflect"
	"slices"
	"strings"
	"testing"

	"github.com/coreos/ignition/v2/config/v3_5"
	"github.com/coreos/ignition/v2/config/v3_5/types"
	"golang.org/x/crypto/bcrypt"

	"imgbuild/internal/api/clusterspec"
	"imgbuild/internal/api/enrol"
	"imgbuild/internal/text/problem"
	"imgbuild/pkg/blueprint"
	"imgbuild/pkg/internal/cluster/clusterdir"
	"imgbuild/pkg/internal/cluster/inventory"
	"imgbuild/pkg/internal/image/ignition"
	"imgbuild/pkg/nodeconfig"
)

const (
	header    = "variant: fcos\nversion: 1.6.0\n"
	publicKey = "ssh-ed25519 AAAAC3NzaC1lZDI1NTE5AAAAIEuJ/Q8XSRmI6734LGKJngq57p+zrOULN8yG6zAstlZO"
)

// must fails the test by a panic, which lets it wrap a call of two results.
func must[T any](value T, err error) T {
	if err != nil {
		panic(err)
	}
	return value
}

func equal[T any](t *testing.T, got, want T) {
	t.Helper()
	if !reflect.DeepEqual(got, want) {
		t.Errorf("got  %+v\nwant %+v", got, want)
	}
}

func write(t *testing.T, name, text string) string {
	t.Helper()
	path := filepath.Join(t.TempDir(), name)
	if err := os.WriteFile(path, []byte(text), 0o600); err != nil {
		t.Fatal(err)
	}
	return path
}

func worker(t *testing.T, text string) Target {
	t.Helper()
	return Target{Role: nodeconfig.Worker, Blueprint: must(blueprint.Load(nodeconfig.Worker, write(t, "bp.toml", text)))}
}

func newCluster(t *testing.T, endpoint string) (string, *clusterdir.Cluster) {
	t.Helper()
	dir := filepath.Join(t.TempDir(), "lab")
	return dir, must(clusterdir.Init(dir, must(clusterdir.NewSettings(dir, nodeconfig.Cluster{Endpoint: endpoint}))))
}

// rendered is a result as a node sees it.
type rendered struct {
	Result
	spec  types.Config
	node  nodeconfig.Config
	files map[string]string
}

func render(t *testing.T, opts Options, target Target) rendered {
	t.Helper()
	r := rendered{Result: must(must(Load(opts)).Render(target)), files: map[string]string{}}
	spec, report, err := v3_5.Parse(r.Ignition)
	if err != nil || len(report.Entries) > 0 {
		t.Fatalf("Ignition refuses the result: %v: %v", err, report)
	}
	r.spec = spec
	for _, file := range spec.Storage.Files {
		r.files[file.Path] = string(must(ignition.Contents(file.Contents)))
	}
	var found bool
	if r.node, found, err = NodeConfig(r.Ignition); err != nil || !found {
		t.Fatalf("no node config: %v", err)
	}
	return r
}

func (r rendered) tells(text string) bool {
	return strings.Contains(strings.Join(r.Notices, "\n"), text)
}

func places(err error) []string {
	var list problem.List
	list.Add(err)
	var found []string
	for _, p := range list {
		found = append(found, strings.TrimPrefix(fmt.Sprintf("%s:%d %s", filepath.Base(p.File), p.Line, p.Field), ".:0 "))
	}
	return found
}

func TestAPlainWorkerHoldsNoSecret(t *testing.T) {
	r := render(t, Options{SSHKeys: []string{write(t, "id.pub", "# mine\r\n"+publicKey+"\r\n"+publicKey)}}, worker(t, "name = 'a'"))
	equal(t, r.node, nodeconfig.Config{Version: nodeconfig.Version})
	equal(t, *r.spec.Storage.Files[0].Mode, 0o600)
	equal(t, r.spec.Passwd.Users, []types.PasswdUser{{Name: "root", SSHAuthorizedKeys: []types.SSHAuthorizedKey{publicKey}}})
	if r.Secret || len(r.Notices) > 0 {
		t.Errorf("secret %v, notices %v", r.Secret, r.Notices)
	}
}

func TestFlagsGoOverTheBlueprint(t *testing.T) {
	target := worker(t, `customizations.hostname = "old"
node = { labels = { rack = "a", row = "1" }, taints = ["gpu=yes:NoSchedule"] }
join.url = "https://old.test/"
network = { address = "10.0.0.5/24", gateway = "10.0.0.1", interface = "eth1" }`)
	opts := Options{Name: "New", Labels: []string{"rack=b,ssd="}, JoinURL: "https://new.test/k", Address: "10.0.0.6/24", DNS: []string{"10.0.0.2"}}
	r := render(t, opts, target)
	equal(t, r.node, nodeconfig.Config{
		Version: nodeconfig.Version, Name: "new",
		Labels:  map[string]string{"rack": "b", "row": "1", "ssd": ""},
		Taints:  []nodeconfig.Taint{{Key: "gpu", Value: "yes", Effect: "NoSchedule"}},
		Join:    nodeconfig.Join{URL: "https://new.test/k"},
		Network: nodeconfig.Network{Address: "10.0.0.6/24", Gateway: "10.0.0.1", DNS: []string{"10.0.0.2"}, Interface: "eth1"},
	})
	equal(t, r.Secret, true)
	equal(t, target.Blueprint.Node.Labels["rack"], "a")
	equal(t, string(render(t, opts, target).Ignition), string(r.Ignition))
	equal(t, string(render(t, Options{}, Target{Role: nodeconfig.Worker, Embedded: r.Ignition}).Ignition), string(r.Ignition))
}

func TestTheBlueprintsSecretsAndStateGoThroughIgnition(t *testing.T) {
	server := httptest.NewTLSServer(nil)
	server.Close()
	certificate := string(pem.EncodeToMemory(&pem.Block{Type: "CERTIFICATE", Bytes: server.Certificate().Raw}))
	hash := "$6$salt$" + strings.Repeat("a", 86)
	r := render(t, Options{}, worker(t, fmt.Sprintf(`[customizations]
user = [{ name = "plain", password = "open sesame", key = %q }, { name = "hashed", password = %q }, { name = "neither" }]
sshkey = [{ user = "plain", key = %[1]q }]
cacerts.pem_certs = [%[3]q, %[3]q]
directories = [{ path = "/srv/a", user = 7, group = "staff" }, { path = "/etc/a" }]
files = [{ path = "/usr/local/bin/a", mode = "0755", data = "state" }, { path = "/etc/b", data = "OS" }]`, publicKey, hash, certificate)))

	users := r.spec.Passwd.Users
	if len(users) != 2 || bcrypt.CompareHashAndPassword([]byte(*users[0].PasswordHash), []byte("open sesame")) != nil || *users[1].PasswordHash != hash {
		t.Fatalf("users: %s", r.Ignition)
	}
	equal(t, users[0].SSHAuthorizedKeys, []types.SSHAuthorizedKey{publicKey})
	equal(t, r.spec.Ignition.Security.TLS.CertificateAuthorities, []types.Resource{ignition.Inline([]byte(certificate))})
	equal(t, r.spec.Storage.Directories, []types.Directory{{
		Node:               types.Node{Path: "/var/srv/a", User: types.NodeUser{ID: new(7)}, Group: types.NodeGroup{Name: new("staff")}},
		DirectoryEmbedded1: types.DirectoryEmbedded1{Mode: new(0o755)},
	}})
	delete(r.files, nodeconfig.ConfigPath)
	equal(t, r.files, map[string]string{"/var/usrlocal/bin/a": "state"})
	equal(t, r.Secret, true)
}

func TestOnlyAControlPlaneGetsTheClustersKeys(t *testing.T) {
	dir, lab := newCluster(t, "10.0.0.1")
	w := render(t, Options{Cluster: dir}, Target{Role: nodeconfig.Worker})
	equal(t, w.node, nodeconfig.Config{Version: nodeconfig.Version, Join: lab.Join(), ReleaseKeys: must(lab.ReleaseKeys())})
	equal(t, slices.Sorted(maps.Keys(w.files)), []string{enrol.FleetKeyPath, nodeconfig.ConfigPath})

	cp := render(t, Options{Cluster: dir, InstallTo: noDisk}, Target{Role: nodeconfig.ControlPlane, Live: true})
	equal(t, *cp.node.Cluster, lab.NodeConfig())
	for _, file := range must(lab.ControlPlaneFiles()) {
		equal(t, cp.files[file.Path] == string(file.Data), true)
	}
	if !cp.Secret || !cp.tells("cluster admin") || !cp.tells("power-off") {
		t.Errorf("secret %v, notices %v", cp.Secret, cp.Notices)
	}
	if bare := render(t, Options{}, Target{Role: nodeconfig.ControlPlane}); bare.Secret || !bare.tells("founds no cluster") || bare.tells("power-off") {
		t.Errorf("secret %v, notices %v", bare.Secret, bare.Notices)
	}
}

func TestANewClusterReplacesTheOldOneWholly(t *testing.T) {
	oldDir, _ := newCluster(t, "10.0.0.1:7443")
	newDir, _ := newCluster(t, "10.0.0.2")
	credential := write(t, "c.bu", header+"storage: {files: [{path: "+nodeconfig.BootstrapKubeconfigPath+", contents: {inline: old}}]}")
	target := Target{Role: nodeconfig.ControlPlane}
	fresh := render(t, Options{Cluster: newDir, Name: "new", Labels: []string{"a=1", "b=2"}}, target)

	target.Embedded = render(t, Options{Cluster: oldDir, Name: "old", Labels: []string{"a=1"}, Configs: []string{credential}}, target).Ignition
	moved := render(t, Options{Cluster: newDir, Name: "new", Labels: []string{"b=2"}}, target)
	if !bytes.Equal(moved.Ignition, fresh.Ignition) || !moved.tells("old cluster") {
		t.Errorf("something of the old cluster is left; notices %v", moved.Notices)
	}
	if kept := render(t, Options{Cluster: oldDir}, target); !kept.Secret || kept.files[nodeconfig.BootstrapKubeconfigPath] != "old" {
		t.Error("the same cluster lost its credential")
	}
}

func TestALaterFileOverridesAnEarlierOne(t *testing.T) {
	butane := write(t, "a.bu", header+"storage: {files: [{path: /etc/a, contents: {inline: butane}}]}")
	spec := write(t, "b.ign", `{"ignition": {"version": "3.1.0"}, "storage": {"files": [{"path": "/etc/a", "contents": {"source": "data:,ignition"}}]}}`)
	equal(t, render(t, Options{Configs: []string{butane, spec}}, Target{}).files["/etc/a"], "ignition")
	equal(t, render(t, Options{Configs: []string{spec, butane}}, Target{}).files["/etc/a"], "butane")
}

func TestLoadReportsEveryFlagAndFile(t *testing.T) {
	_, err := Load(Options{
		Name: "a b", JoinURL: "a:SECRET@host", Address: "10.0.0.5/24", Gateway: "10.1.0.1", DNS: []string{"dns.test"},
		Labels:  []string{"rack", "node-role.kubernetes.io/worker="},
		SSHKeys: []string{publicKey, write(t, "id", "-----BEGIN OPENSSH PRIVATE KEY-----\nSECRET")},
		Configs: []string{write(t, "a.bu", header+"grub: {users: [a]}"), write(t, "b.ign", "{")},
	})
	equal(t, places(err), []string{"--name", "--join-url", "--dns", "--gateway", "--label", "--label", "--ssh-key", "id:0 --ssh-key", "a.bu:3 grub", "b.ign:1 "})
	equal(t, strings.Contains(err.Error(), "SECRET"), false)
}

func TestRenderRefusesWhatIsWrongOnlyTogether(t *testing.T) {
	link := write(t, "link.bu", header+"storage: {links: [{path: /etc/imgbuild, target: /tmp}]}")
	arguments := write(t, "k.bu", header+"kernel_arguments: {should_exist: [quiet]}")
	for want, test := range map[string]struct {
		opts   Options
		target Target
	}{
		"--join-url":              {Options{JoinURL: "HTTP://a.test/k"}, Target{}},
		"bp.toml:2 join.url":      {Options{}, worker(t, "[join]\nurl = 'http://a.test/k'")},
		"--gateway":               {Options{Address: "10.1.0.5/24"}, worker(t, "network = { address = '10.0.0.5/24', gateway = '10.0.0.1' }")},
		"":                        {Options{Gateway: "10.0.0.1"}, Target{}},
		"k.bu:3 kernel_arguments": {Options{Configs: []string{arguments}}, Target{Live: true}},
		"/etc/imgbuild/node.json": {Options{Configs: []string{link}}, Target{}},
	} {
		_, err := must(Load(test.opts)).Render(test.target)
		equal(t, places(err), []string{want})
	}
	dir, _ := newCluster(t, "10.0.0.1")
	pinned := render(t, Options{Cluster: dir, JoinURL: "http://a.test/k", Configs: []string{arguments}}, Target{Role: nodeconfig.Worker})
	equal(t, pinned.node.Join.URL, "http://a.test/k")
}

func TestCheckFindsWhatTheTreeLacks(t *testing.T) {
	first := write(t, "a.bu", header+`systemd:
  units:
    - {name: ssh.service, enabled: true}
    - {name: getty@tty2.service, enabled: true}
    - {name: mine@a.service, enabled: true}
    - {name: as-file.service, enabled: true}
    - {name: switched-off.service, enabled: true}
    - {name: sshd.service, enabled: true}
passwd:
  users:
    - {name: ops, groups: [sudo, made, wheel]}
storage:
  filesystems: [{device: /dev/vdb, format: xfs, path: /var/a, with_mount_unit: true}]
  files:
    - {path: /etc/systemd/system/as-file.service, contents: {inline: '[Install]'}, user: {name: ops}, group: {name: ops}}
    - {path: /etc/a, contents: {inline: a}, user: {name: core}}
`)
	second := write(t, "b.bu", header+`passwd: {groups: [{name: made}]}
systemd: {units: [{name: mine@.service, contents: "[Install]\nWantedBy=a.target"}, {name: switched-off.service, enabled: false}]}`)
	target := worker(t, fmt.Sprintf(`[customizations]
sshkey = [{ user = "root", key = %q }, { user = "ops", key = %[1]q },
  { user = "nobody-made", key = %[1]q }]
files = [{ path = "/opt/a", group = "absent" }]`, publicKey))
	r := render(t, Options{Configs: []string{first, second}}, target)

	err := r.Check([]string{"ssh.service", "getty@.service"}, []string{"root"}, []string{"root", "sudo"})
	equal(t, places(err), []string{
		"bp.toml:3 customizations.sshkey.user", "bp.toml:4 customizations.files.group",
		"a.bu:10 systemd.units[5].name", "a.bu:13 passwd.users[0].groups[2]", "a.bu:18 storage.files[1].user.name",
	})
	for _, hint := range []string{"did you mean ssh.service?", "the image has no group wheel"} {
		if !strings.Contains(err.Error(), hint) {
			t.Errorf("%v\nlacks %q", err, hint)
		}
	}
	equal(t, r.Check([]string{"ssh.service", "sshd.service", "getty@.service"}, []string{"root", "core", "nobody-made"}, []string{"sudo", "wheel", "absent"}), nil)
}

func TestARowGivesAWirelessImageNoVLAN(t *testing.T) {
	site := must(must(Load(Options{})).ForRow(t.TempDir(), inventory.Machine{Row: clusterspec.Row{Name: "till"}, Setup: inventory.Setup{Network: nodeconfig.Network{VLAN: 20}}}))
	_, err := site.Render(worker(t, "network = { wifi_ssid = 'Shop', wifi_password = 'correct horse' }"))
	if err == nil || !strings.Contains(err.Error(), "Wi-Fi has no VLANs") {
		t.Errorf("got %v", err)
	}
}
