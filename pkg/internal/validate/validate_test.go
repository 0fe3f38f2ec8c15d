package validate

import (
	"encoding/json"
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"imgbuild/internal/testutil/testneed"
)

const checkout = "../../.."

func validate(t *testing.T, text string) Report {
	t.Helper()
	path := filepath.Join(t.TempDir(), "file")
	if err := os.WriteFile(path, []byte(text), 0o600); err != nil {
		t.Fatal(err)
	}
	return File(path, Options{})
}

func TestKindsAreToldByContentAndSecretsMasked(t *testing.T) {
	const token = "abcdef.secretsecret0123"
	joinCommand := "kubeadm join 10.0.0.1:6443 --token " + token + " --discovery-token-ca-cert-hash sha256:" + strings.Repeat("a", 64)
	for kind, text := range map[string]string{
		"blueprint": "# variant: fcos\n[join]\nurl = 'https://a:secret@a.test/secret?secret'\n[customizations]\n" +
			"kernel.append = 'a=https://a.test/secret'\nuser = [{name = 'a', password = 'secret'}]\n" +
			"[[customizations.files]]\npath = '/etc/a'\ndata = '''\nvariant: fcos\n" + joinCommand + "'''",
		"butane":       "variant: fcos\nversion: 1.6.0\nstorage:\n  files:\n    - path: /etc/a\n      contents:\n        inline: |\n          [a]\n          " + joinCommand,
		"ignition":     `{"ignition": {"version": "3.0.0"}, "storage": {"files": [{"path": "/etc/a", "contents": {"source": "data:,secret"}}]}}`,
		"join-command": joinCommand,
		"token":        token,
	} {
		report := validate(t, text)
		printed, err := json.Marshal(report)
		if err != nil || !report.Valid || report.Kind != kind || strings.Contains(string(printed), "secret") || !strings.Contains(string(printed), "***") {
			t.Errorf("%s: %s, %v", kind, printed, err)
		}
	}
}

func TestARefusalNamesTheCause(t *testing.T) {
	for text, want := range map[string]string{
		" \n":                      "the file is empty",
		"Dear reader,\n":           "this is not a blueprint",
		"```toml\nname = 'a'\n```": "Markdown fence",
		"```yaml\nvariant: fcos\nversion: 1.6.0\n```":      "Markdown fence",
		"```\n{\"ignition\": {}}\n```":                     "Markdown fence",
		"// mine\n{\"ignition\": {}}":                      "JSON has no comments",
		"variant:\u00a0fcos\nversion: 1.6.0":               "no-break spaces",
		"storage:\n  files: []":                            "does not name its variant",
		"apiVersion: v1\nkind: Config\nclusters: [a: b: c": "kubeconfig",
	} {
		if report := validate(t, text); report.Valid || !strings.Contains(report.Problems.Error(), want) || report.Problems[0].File != report.File {
			t.Errorf("%q: got %v, want %q", text, report.Problems, want)
		}
	}
}

func TestOtherPeoplesFiles(t *testing.T) {
	testdata := testneed.OutsideData(t, ".")
	for name, want := range map[string]struct {
		problems string
		notices  int
	}{
		"blueprints/append.toml": {},
		// Its keys are placeholders.
		"blueprints/custom-base.toml": {problems: "14 customizations.sshkey[0].key; 38 customizations.user[3].key"},
		// These are names that only an RPM can have.
		"blueprints/http-server.toml":               {problems: "10 packages[1].name; 14 packages[2].name"},
		"butane/butane-grub-users.bu":               {problems: "3 grub"},
		"butane/containers-quadlet.bu":              {problems: "5 storage.files[0].path; 22 storage.files[1].path; 29 storage.files[2].path"},
		"butane/ignition-systemd-enable-units.bu":   {problems: "15 systemd.units[2].name"},
		"butane/networking-mtu-on-bond-ignition.bu": {problems: "5 storage.files[0].path; 24 storage.files[1].path; 41 storage.files[2].path; 51 storage.files[3].path"},
		"butane/swap-zram-generator.bu":             {problems: "5 storage.files[0].path"},
		"butane/var-mount-simple.bu":                {notices: 1},
	} {
		report := File(filepath.Join(testdata, name), Options{})
		var places []string
		for _, p := range report.Problems {
			places = append(places, fmt.Sprint(p.Line, " ", p.Field))
		}
		if strings.Join(places, "; ") != want.problems || len(report.Notices) != want.notices {
			t.Errorf("%s: problems %v, notices %v; want %+v", name, report.Problems, report.Notices, want)
		}
	}
}

func TestASticksNodeFileIsNotTakenForABlueprint(t *testing.T) {
	path := filepath.Join(t.TempDir(), "node.toml")
	const wifi = "taints = ['a=b:NoSchedule']\n[network]\nwifi_ssid = 'Shop'\n"
	for text, want := range map[string]string{
		wifi + "wifi_password = 'correct horse'": "node-file true",
		wifi + "wifi_password = 'short'":         "node-file false",
		"[[packages]]\nname = 'jq'":              "blueprint true",
		"[[packages]]\nnam = 'jq'":               "blueprint false",
	} {
		testneed.Must(t, os.WriteFile(path, []byte(text), 0o600))
		if report := File(path, Options{}); fmt.Sprint(report.Kind, " ", report.Valid) != want {
			t.Errorf("%q is a %s, with %v", text, report.Kind, report.Problems)
		}
	}
}

func TestAnArchitectureThatABuildWouldRefuse(t *testing.T) {
	for text, want := range map[string]string{
		"board = 'raspberry-pi-4'\narchitecture = 'x86_64'": "is an arm64 machine",
		"board = 'raspberry-pi-4'\ndistro = 'fedora-44'":    "only for amd64",
		"arch = 'aarch64'":                      "did you mean architecture?",
		"[network]\nwifi_psk = 'correct horse'": "did you mean wifi_password?",
	} {
		if report := validate(t, text); !strings.Contains(fmt.Sprint(report.Problems.Err()), want) {
			t.Errorf("%q gives %v", text, report.Problems)
		}
	}
}
