package debian

import (
	"encoding/json"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"imgbuild/pkg/blueprint"
	"imgbuild/pkg/internal/build/lock"
	"imgbuild/pkg/internal/input/field"
	"imgbuild/pkg/nodeconfig"
)

func load(t *testing.T, text string) *blueprint.Blueprint {
	t.Helper()
	path := filepath.Join(t.TempDir(), "bp.toml")
	if err := os.WriteFile(path, []byte(text), 0o644); err != nil {
		t.Fatal(err)
	}
	bp, err := blueprint.Load(nodeconfig.Worker, path)
	if err != nil {
		t.Fatal(err)
	}
	return bp
}

var someContents = Contents{
	Units: []string{"ssh.service", "getty@.service"}, Users: []string{"root", "backup"}, Groups: []string{"root", "sudo"}, Timezones: []string{"Europe/Berlin"},
	UserIDs: map[int]string{34: "backup"}, Programs: []string{"bash"}, Paths: map[string]field.Entry{"/var/opt": {Directory: true}},
}

func TestReferencesThatHold(t *testing.T) {
	bp := load(t, `
[customizations]
timezone.timezone = "Europe/Berlin"
services = {enabled = ["getty@tty9", "own"], masked = ["agent"]}
user = [{name = "a", groups = ["sudo", "b", "crew"]}, {name = "b", shell = "/bin/bash"}, {name = "backup", uid = 34}]
group = [{name = "crew"}]
files = [{path = "/etc/systemd/system/own.service", user = "a", group = 4321}]
`)
	if err := checkReferences(bp, someContents, []string{"/usr/lib/systemd/system/agent.service"}); err != nil {
		t.Error(err)
	}
}

func TestEveryMissingReferenceIsNamedWithItsLine(t *testing.T) {
	bp := load(t, `[customizations]
timezone.timezone = "Europe/Berlim"
services.disabled = ["nginx"]
user = [{name = "a", groups = ["sudoo"], uid = 34, shell = "/bin/zsh"}, {name = "backup", password = "x"}]
directories = [{path = "/etc/x", user = "ghost"}]
files = [{path = "/var/opt"}]
`)
	err := checkReferences(bp, someContents, nil)
	if err == nil {
		t.Fatal("no error")
	}
	for _, want := range []string{
		`bp.toml:2: customizations.timezone.timezone: the image has no time zone "Europe/Berlim": write "Europe/Berlin"`,
		`bp.toml:3: customizations.services.disabled: the image has no unit "nginx.service"`,
		`bp.toml:4: customizations.user.groups: the image has no group "sudoo": write "sudo"`,
		`bp.toml:5: customizations.directories.user: the image has no user "ghost"`,
		`bp.toml:4: customizations.user.uid: 34 belongs to "backup"`,
		`bp.toml:4: customizations.user.shell: the image has no /bin/zsh`,
		`bp.toml:4: customizations.user.name: "backup" is a system account`,
		`bp.toml:6: customizations.files.path: /var/opt is a directory`,
	} {
		if !strings.Contains(err.Error(), want) {
			t.Errorf("the error lacks %s:\n%v", want, err)
		}
	}
}

func TestSiteDataStaysOutOfTheOS(t *testing.T) {
	bp := load(t, `[customizations]
hostname = "private"
user = [{name = "a", password = "private words"}]
files = [{path = "/var/x", data = "private"}, {path = "/etc/x", data = "public"}]
`)
	text, err := json.Marshal(partOfOS(bp.Customizations))
	if err != nil || strings.Contains(string(text), "private") || !strings.Contains(string(text), "public") {
		t.Errorf("the OS is made from %s, %v", text, err)
	}
	if bp.Customizations.Users[0].Password == "" || bp.Customizations.Files[0].Path != "/var/x" {
		t.Error("the blueprint itself was changed")
	}
}

func TestChooseVersion(t *testing.T) {
	versions := []string{"1:10.0p1-7", "1:9.2p1-2+deb13u1"}
	for glob, want := range map[string]string{
		"": versions[0], "9.*": versions[1], "10.0p1": versions[0], "1:9.2p1-2+deb13u1": versions[1], "8.*": "",
	} {
		got, err := chooseVersion(blueprint.Package{Name: "ssh", Version: glob}, versions, "amd64")
		if got != want || (err != nil) != (want == "") {
			t.Errorf("%q gives %q, %v", glob, got, err)
		}
	}
}

func TestParseURIsKeepsNoAddress(t *testing.T) {
	got, err := parseURIs("Reading package lists...\n" +
		"'http://mirror.example/z.deb' zlib1g_1%3a1.3+really-1_amd64.deb 88 SHA256:bb\n" +
		"'http://mirror.example/a.deb' adduser_3.152_all.deb 191 SHA256:aa\n")
	want := []lock.Package{
		{Name: "adduser", Version: "3.152", Arch: "all", SHA256: "aa", Size: 191},
		{Name: "zlib1g", Version: "1:1.3+really-1", Arch: "amd64", SHA256: "bb", Size: 88},
	}
	if err != nil || !slices.Equal(got, want) {
		t.Errorf("got %v, %v", got, err)
	}
	if _, err := parseURIs("'http://mirror.example/a.deb' a_1_all.deb 1 MD5Sum:aa\n"); err == nil {
		t.Error("a package without a SHA-256 was accepted")
	}
}

func TestEmptyVarKeepsItsContentAsRules(t *testing.T) {
	root := t.TempDir()
	for _, dir := range []string{"/var/lib/a 100%", "/var/log", "/usr/lib/tmpfiles.d"} {
		if err := os.MkdirAll(root+dir, 0o700); err != nil {
			t.Fatal(err)
		}
	}
	for _, file := range []string{"/var/lib/db", "/var/log/build.log"} {
		if err := os.WriteFile(root+file, []byte("seed"), 0o600); err != nil {
			t.Fatal(err)
		}
	}
	if err := emptyVar(root, ownerNames{users: map[int]string{os.Getuid(): "builder"}}); err != nil {
		t.Fatal(err)
	}
	rules, _ := os.ReadFile(root + "/usr/lib/tmpfiles.d/zz-imgbuild-var.conf")
	for _, want := range []string{`d "/var/lib/a 100%%" :0700 `, `C "/var/lib/db" :0600 :builder `} {
		if !strings.Contains(string(rules), want) {
			t.Errorf("the rules lack %s:\n%s", want, rules)
		}
	}
	seed, _ := os.ReadFile(root + factoryDir + "/var/lib/db")
	left, err := os.ReadDir(root + "/var")
	if string(seed) != "seed" || len(left) != 0 || err != nil || strings.Contains(string(rules), "build.log") {
		t.Errorf("the seed is %q, /var holds %v (%v), and the rules are\n%s", seed, left, err, rules)
	}
}
