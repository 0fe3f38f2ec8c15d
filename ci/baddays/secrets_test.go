//go:build integration && e2e

package baddays

import (
	"crypto/rand"
	"encoding/base64"
	"fmt"
	"net/http"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"strings"
	"testing"

	"imgbuild/ci/internal/kube"
	"imgbuild/ci/internal/need"
	"imgbuild/ci/internal/qemu"
)

const secretBlueprint = `
[join]
url = "%s/%s?key=%s"
[proxy]
url = "http://me:%s@192.168.77.1:9"
[[customizations.user]]
name = "keeper"
password = %q
`

const secretButane = `variant: fcos
version: 1.5.0
storage:
  files:
    - path: /etc/planted
      mode: 0600
      contents: {inline: %s}
`

func TestPlantedSecretsAreFoundNowhere(t *testing.T) {
	began := writeTemp(t, "began", "")
	s, key := newSite(t), qemu.NewKey(t)
	secrets := map[string]string{}
	plant := func(name string) string {
		secrets[name] = strings.ToLower(rand.Text())
		return secrets[name]
	}
	for _, name := range []string{"ca.key", "fleet.key", "release.key", "sa.key"} {
		text, err := os.ReadFile(filepath.Join(s.dir, "secrets", name))
		must(t, err)
		secrets[name] = strings.Split(string(text), "\n")[1][24:] // All keys of a kind begin alike.
	}
	places := map[string]string{}
	run := func(name string, args ...string) string {
		said, err := s.lan.Command(t.Context(), need.Imgbuild(t), args...).CombinedOutput()
		places[name] = string(said)
		if err != nil {
			t.Fatalf("%s: %v: %s", name, err, said)
		}
		return string(said)
	}
	blueprint := writeTemp(t, "secret.toml", fmt.Sprintf(secretBlueprint, s.lan.Serve(t, http.NotFoundHandler()),
		plant("URL's path"), plant("URL's query"), plant("proxy"), plant("password")))
	butane, out := writeTemp(t, "secret.bu", fmt.Sprintf(secretButane, plant("file"))), t.TempDir()
	said, err := exec.Command(need.Imgbuild(t), "build", "--role=worker", "--format=qcow2", "-o", out, "--name=box", "--address=192.168.77.21/24",
		"--blueprint", blueprint, "--butane", butane, "--cluster", s.dir, "--ssh-key", key.File).CombinedOutput()
	places["build"] = string(said)
	if err != nil {
		t.Fatalf("%v: %s", err, said)
	}
	image, stick := filepath.Join(out, "worker.qcow2"), filepath.Join(out, "stick.img")
	run("validate", "validate", "--json", blueprint, butane)
	run("inspect", "inspect", image)
	run("inspect --json", "inspect", "--json", image)
	run("inspect --ignition", "inspect", "--ignition", image)
	run("stick write", "stick", "write", stick, "--cluster", s.dir)
	onStick := func(name string) string { return fmt.Sprintf("mtype -i %s@@1M ::%s", stick, name) }
	shell := func(line string) string { return need.Output(t, exec.Command("sh", "-ec", line)) }
	secrets["token"] = regexp.MustCompile(`token: \w+\.(\w+)`).FindStringSubmatch(shell(onStick("kubeconfig")))[1]

	vm := qemu.Start(t, s.lan, qemu.Machine{Disk: image})
	s.api.Timeout = qemu.Timeout
	s.api.WaitNode(t, "box", kube.Ready)
	login := key.Login(t, s.lan, "root", "192.168.77.21")
	places["journal"] = login.Run(t, "journalctl --output=verbose; cat /run/imgbuild/status.json /run/issue.d/* /var/lib/imgbuild/*.json")
	if login.Run(t, "cat /etc/planted") != secrets["file"] {
		t.Fatal("the planted file is not on the machine")
	}
	// A careless program in the agent's unit: the bundle must not pass its words on.
	login.Run(t, fmt.Sprintf(`mkdir -p /run/systemd/system/imgbuild-firstboot.service.d; cd /run/systemd/system/imgbuild-firstboot.service.d
		printf '[Service]\nExecStartPre=/bin/echo careless %s abcdef.%s %s\n' >careless.conf; systemctl daemon-reload; systemctl restart imgbuild-firstboot`,
		secrets["proxy"], secrets["token"], secrets["URL's path"]))
	vm.Plug(t, stick)
	vm.WaitConsole(t, "Stick: the report is on")
	vm.PowerOff()
	if table := run("stick read", "stick", "read", stick); !regexp.MustCompile(`box .*192.168.77.21 .*Ready`).MatchString(table) {
		t.Errorf("the stick says:\n%s", table)
	}
	places["console"] = vm.Console()
	places["the stick's report"] = shell(onStick("imgbuild/reports/*/report.json"))
	places["the stick's logs"] = shell(onStick("imgbuild/reports/*/logs.tar.gz") + " | tar -xzO")
	if !strings.Contains(places["the stick's logs"], "careless [removed]") {
		t.Error("the logs lack the agent's journal")
	}
	t.Log(shell(fmt.Sprintf("dd if=%s of=%[1]s.part bs=1M skip=1 status=none; fsck.fat -n %[1]s.part", stick))) // It fails on one that was not unmounted.
	s.imgbuild(t, "nodes", "gather", "--no-ssh", "-o", filepath.Join(out, "gathered.tar.gz"))
	places["gather"] = shell("tar -xzOf " + filepath.Join(out, "gathered.tar.gz"))
	places["the control plane's journal"] = s.controlPlane.Run(t, "journalctl", "--output=verbose")

	var forms []string
	for name, secret := range secrets {
		forms = append(forms, secret, base64.RawStdEncoding.EncodeToString([]byte(secret))[:20])
		for place, text := range places {
			if strings.Contains(text, secret) || strings.Contains(text, forms[len(forms)-1]) {
				t.Errorf("%s has the secret %s", place, name)
			}
		}
	}
	cache, err := os.UserCacheDir()
	must(t, err)
	search := exec.Command("sh", "-c", `find "$0/imgbuild" -type f -newer "$1" -print0 | xargs -0 -r grep -lF -f "$2"`,
		cache, began, writeTemp(t, "forms", strings.Join(forms, "\n")))
	if found, _ := search.CombinedOutput(); len(found) > 0 { // grep fails when it finds nothing.
		t.Errorf("the cache has secrets in:\n%s", found)
	}
}
