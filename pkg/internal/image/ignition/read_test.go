package ignition

import (
	"os"
	"path/filepath"
	"reflect"
	"strings"
	"testing"

	butane "github.com/coreos/butane/config"
	"github.com/coreos/butane/config/common"
	"golang.org/x/text/encoding/unicode"
)

const (
	header    = "variant: fcos\nversion: 1.6.0\n"
	publicKey = "ssh-ed25519 AAAAC3NzaC1lZDI1NTE5AAAAIEuJ/Q8XSRmI6734LGKJngq57p+zrOULN8yG6zAstlZO"
)

// folder writes files, given as names and contents in turn, and returns the first's path.
func folder(t *testing.T, files ...string) string {
	t.Helper()
	dir := t.TempDir()
	for i := 0; i < len(files); i += 2 {
		path := filepath.Join(dir, files[i])
		if err := os.MkdirAll(filepath.Dir(path), 0o755); err != nil {
			t.Fatal(err)
		}
		if err := os.WriteFile(path, []byte(files[i+1]), 0o644); err != nil {
			t.Fatal(err)
		}
	}
	return filepath.Join(dir, files[0])
}

func read(t *testing.T, files ...string) *Config {
	t.Helper()
	config, err := Read(Debian, folder(t, files...))
	if err != nil {
		t.Fatal(err)
	}
	return config
}

func asOnWindows(t *testing.T, text string) string {
	t.Helper()
	saved, err := unicode.UTF16(unicode.LittleEndian, unicode.UseBOM).NewEncoder().String(strings.ReplaceAll(text, "\n", "\r\n"))
	if err != nil {
		t.Fatal(err)
	}
	return saved
}

const everyday = header + `passwd:
  users:
    - name: ops
      ssh_authorized_keys_local: [ops.pub]
      groups: [sudo]
storage:
  trees:
    - {local: tree, path: /opt}
  files:
    - &base
      path: /etc/a
      mode: 0600
      overwrite: yes
      contents:
        inline: |2+
            indented, with a	tab and "quotes" and a \ and a very long line that an encoder may want to fold  in two
          0644

    - <<: *base
      path: /etc/b
      contents: {inline: 0644}
    - path: /etc/c
      contents: {local: binary}
  filesystems:
    - {device: /dev/vdb, format: xfs, path: /var/data, with_mount_unit: true}
systemd:
  units:
    - name: a.service
      contents_local: a.service
`

var includes = []string{"ops.pub", publicKey + "\n", "a.service", "[Service]\nExecStart=/bin/true\n", "binary", "\x00\r\n\xff", "tree/d", "d"}

func TestTheResultIsButanesOwn(t *testing.T) {
	path := folder(t, append([]string{"c.bu", everyday}, includes...)...)
	raw, _, err := butane.TranslateBytes([]byte(everyday), common.TranslateBytesOptions{TranslateOptions: common.TranslateOptions{FilesDir: filepath.Dir(path)}})
	if err != nil {
		t.Fatal(err)
	}
	want, err := Decode(raw)
	if err != nil {
		t.Fatal(err)
	}
	for name, config := range map[string]*Config{
		"Butane":              read(t, append([]string{"c.bu", everyday}, includes...)...),
		"Ignition":            read(t, "c.bu", string(raw)),
		"Ignition on Windows": read(t, "c.ign", asOnWindows(t, string(raw))),
		"Butane on Windows": read(t, append([]string{"c.bu", asOnWindows(t, everyday), includes[0], asOnWindows(t, includes[1]),
			includes[2], asOnWindows(t, includes[3])}, includes[4:]...)...),
	} {
		if !reflect.DeepEqual(config.Spec(), want) || len(config.Notices) > 0 {
			got, _ := Encode(config.Spec())
			t.Errorf("%s:\n got %s\nwant %s\n%v", name, got, raw, config.Notices)
		}
	}
}

func TestEveryVersionBecomesSpec35(t *testing.T) {
	var texts []string
	for variant, versions := range butaneVersions {
		for _, version := range versions {
			texts = append(texts, "variant: "+variant+"\nversion: "+version)
		}
	}
	for _, version := range ignitionVersions {
		texts = append(texts, `{"ignition": {"version": "`+version+`", "config": {"replace": {"verification": {}}}}}`)
	}
	for _, text := range append(texts, `{"variant": "fcos", "version": "1.6.0"}`, "{variant: fcos, version: 1.6.0}", "---\n"+header+"---\n") {
		if config := read(t, "c", text); config.Spec().Ignition.Version != "3.5.0" || len(config.Notices) > 0 {
			t.Errorf("%s: %+v, %v", text, config.Spec().Ignition, config.Notices)
		}
	}
}

func TestNotices(t *testing.T) {
	const disk = header + "storage:\n  disks:\n    - device: " + bootDisk + "\n      partitions:\n"
	for text, want := range map[string]string{
		"variant: fcos\nversion: 1.7.0":                                                                 ":2: version: version 1.7.0 is newer",
		`{"ignition": {"version": "3.6.0-experimental"}}`:                                               "is read as 3.5.0",
		header + "passwd: {users: [{name: core}]}":                                                      "no user core",
		header + "ignition: {config: {merge: [{source: 'https://a.test/c'}]}}":                          "not checked here",
		header + "systemd: {units: [{name: a.service, enabled: true, contents: '[Unit]'}]}":             "no install section",
		disk + "        - label: var":                                                                   "cannot grow",
		disk + "        - {number: 5, label: root, size_mib: 9000, resize: true}\n        - label: var": "",
		header + "storage: {files: [{path: /usr/local/bin/a}]}":                                         "",
	} {
		notices := read(t, "c", text).Notices
		if (want == "") != (len(notices) == 0) || len(notices) > 1 || !strings.Contains(notices.Error(), want) {
			t.Errorf("%s:\n got %v\nwant %q", text, notices, want)
		}
	}
}

func TestIncludesStayInTheFolder(t *testing.T) {
	for _, include := range []string{
		"storage: {files: [{path: /etc/a, contents: {local: ../outside}}]}",
		"storage: {files: [{path: /etc/a, contents: {local: up/outside}}]}",
		"storage: {trees: [{local: up}]}",
		"systemd: {units: [{name: a.service, contents_local: up/outside}]}",
		"passwd: {users: [{name: a, ssh_authorized_keys_local: [up/outside]}]}",
	} {
		path := folder(t, "inside/c.bu", header+include, "outside", publicKey)
		if err := os.Symlink("..", filepath.Join(filepath.Dir(path), "up")); err != nil {
			t.Fatal(err)
		}
		if _, err := Read(Debian, path); err == nil || !strings.Contains(err.Error(), "leads out of the folder") {
			t.Errorf("%s: %v", include, err)
		}
	}
}

func TestALargeIncludeIsRefusedUnread(t *testing.T) {
	path := folder(t, "c.bu", header+"storage: {trees: [{local: .}]}", "large", "")
	if err := os.Truncate(filepath.Join(filepath.Dir(path), "large"), maxExpanded+1); err != nil {
		t.Fatal(err)
	}
	if _, err := Read(Debian, path); err == nil || !strings.Contains(err.Error(), "16 MiB") {
		t.Error(err)
	}
}

func TestNewContentsForgetTheOldOnesCompression(t *testing.T) {
	packed := read(t, "c", header+"storage: {files: [{path: /etc/a, mode: 0600, contents: {inline: "+strings.Repeat("a", 500)+"}}]}").Spec()
	plain := read(t, "c", `{"ignition": {"version": "3.0.0"}, "storage": {"files": [{"path": "/etc/a", "contents": {"source": "data:,new"}}]}}`).Spec()
	file := Merge(packed, plain).Storage.Files[0]
	if data, err := Contents(file.Contents); err != nil || string(data) != "new" || *file.Mode != 0o600 {
		t.Errorf("%q, mode %o, %v", data, *file.Mode, err)
	}
	if Value(packed.Storage.Files[0].Contents.Compression) != "gzip" {
		t.Error("the first config was changed, or was never compressed")
	}
}

func TestAnInlineConfigIsMergedAtOnce(t *testing.T) {
	spec := read(t, "c.bu", header+"ignition: {config: {merge: [{local: child.ign}]}}\npasswd: {users: [{name: a, shell: /old}]}",
		"child.ign", `{"ignition": {"version": "3.2.0"}, "passwd": {"users": [{"name": "a", "shell": "/new"}]}}`).Spec()
	if len(spec.Ignition.Config.Merge) > 0 || *spec.Passwd.Users[0].Shell != "/new" {
		t.Errorf("%+v", spec)
	}
}

func TestMaskedHidesEverySecret(t *testing.T) {
	const fetched = `{"source": "https://a:SECRET@a.test/p?k=SECRET#SECRET", "httpHeaders": [{"name": "Authorization", "value": "SECRET"}]}`
	const config = `{"ignition": {"version": "3.4.0", "config": {"merge": [` + fetched + `], "replace": ` + fetched + `},
		"proxy": {"httpsProxy": "https://a:SECRET@proxy.test"}, "security": {"tls": {"certificateAuthorities": [` + fetched + `]}}},
	"kernelArguments": {"shouldExist": ["imgbuild.join-url=https://a.test/SECRET"]},
	"passwd": {"users": [{"name": "a", "passwordHash": "SECRET"}], "groups": [{"name": "a", "passwordHash": "SECRET"}]},
	"storage": {"files": [{"path": "/etc/a", "contents": {"source": "data:,SECRET"}, "append": [` + fetched + `]}],
		"luks": [{"name": "a", "device": "/dev/a", "keyFile": {"source": "data:,SECRET"}}]},
	"systemd": {"units": [{"name": "a.service", "contents": "#SECRET", "dropins": [{"name": "a.conf", "contents": "#SECRET"}]}]}}`
	masked, err := Masked([]byte(config))
	if err != nil || strings.Contains(string(masked), "SECRET") {
		t.Fatalf("%s, %v", masked, err)
	}
	for _, want := range []string{"data:,*** (6 bytes)", "https://***@a.test/p?***#***", "Authorization", "/etc/a"} {
		if !strings.Contains(string(masked), want) {
			t.Errorf("%s lacks %s", masked, want)
		}
	}
}

func TestFilesDirIsWhereIncludesStart(t *testing.T) {
	path := folder(t, "butane/c.bu", header+"storage: {files: [{path: /etc/a, contents: {local: a}}]}", "files/a", "there", "butane/a", "beside")
	config, err := Reader{FilesDir: filepath.Join(filepath.Dir(path), "../files")}.Read(path)
	if err != nil {
		t.Fatal(err)
	}
	if data, err := Contents(config.Spec().Storage.Files[0].Contents); string(data) != "there" {
		t.Errorf("got %q, %v", data, err)
	}
	if _, err := (Reader{FilesDir: t.TempDir()}).Read(path); err == nil || !strings.Contains(err.Error(), "--files-dir") {
		t.Error(err)
	}
}

func TestACloudConfigIsNamed(t *testing.T) {
	if _, err := Read(Debian, folder(t, "c", "#cloud-config\nusers: []\n")); err == nil || !strings.Contains(err.Error(), "this is a cloud-config") {
		t.Error(err)
	}
}
