//go:build integration

package rpm

import (
	"bytes"
	"crypto/rand"
	"crypto/sha256"
	"encoding/base64"
	"encoding/json"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"testing"

	"imgbuild/ci/internal/need"
)

var (
	distros = []string{"fedora-44", "centos-9"}
	roles   = []string{"worker", "controlplane"}
	formats = []string{"ostree", "raw", "qcow2", "iso"}
)

type manifest struct {
	Pipelines []struct {
		Name, Build string
		Stages      []stage
	}
	Sources struct {
		Inline struct {
			Items map[string]struct{ Data string }
		} `json:"org.osbuild.inline"`
		Librepo struct {
			Items   map[string]struct{ Path, Mirror string }
			Options struct {
				Mirrors map[string]struct{ URL string }
			}
		} `json:"org.osbuild.librepo"`
	}
}

type stage struct {
	Type            string
	Inputs, Options json.RawMessage
}

// text is all stages of a kind in a pipeline, as JSON.
func (m manifest) text(pipeline, stageType string) (text string) {
	for _, p := range m.Pipelines {
		for _, s := range p.Stages {
			if p.Name == pipeline && s.Type == stageType {
				text += string(s.Inputs) + string(s.Options)
			}
		}
	}
	return text
}

func TestManifestsOfAFixturePackageList(t *testing.T) {
	cluster := need.Cluster(t, "192.0.2.10")
	for _, distro := range distros {
		p := newProject(t, distro)
		for _, role := range roles {
			flags := fmt.Sprintf("--manifest-only --frozen --wipe --role %s --format %s --butane site.bu --cluster %s", role, strings.Join(formats, ","), cluster)
			p.build(t, 0, flags+" -o first", "has not been booted")
			p.build(t, 0, flags+" -o second --rpm-url file://"+p.path("first/"+role+".rpms"))
			for _, format := range formats {
				t.Run(distro+"/"+role+"/"+format, func(t *testing.T) {
					name := role + "." + format + ".manifest.json"
					text := readFile(t, p.path("first/"+name))
					if !bytes.Equal(text, readFile(t, p.path("second/"+name))) {
						t.Error("the second manifest differs")
					}
					var m manifest
					must(t, json.Unmarshal(text, &m))
					wantNothingDangling(t, m)
					wantPackages(t, m, p.path("first/"+role+".rpms"))
					if format == "ostree" {
						wantConfig(t, readFile(t, p.path("first/"+role+".ostree.config.ign")), role)
					} else {
						wantConfig(t, embeddedConfig(t, m), role)
					}
					if info, err := os.Stat(p.path("first/" + name)); err != nil || info.Mode().Perm() != 0o600 {
						t.Errorf("a manifest with a secret is not private: %v", err)
					}
					t.Run("schemas", func(t *testing.T) { wantValid(t, text) })
				})
			}
		}
	}
}

var reference = regexp.MustCompile(`"(name:[^"]+|sha256:[0-9a-f]+)"`)

func wantNothingDangling(t *testing.T, m manifest) {
	known := map[string]bool{}
	for checksum, item := range m.Sources.Inline.Items {
		data, err := base64.StdEncoding.DecodeString(item.Data)
		known[checksum] = err == nil && checksum == fmt.Sprintf("sha256:%x", sha256.Sum256(data))
	}
	for checksum, item := range m.Sources.Librepo.Items {
		known[checksum] = m.Sources.Librepo.Options.Mirrors[item.Mirror].URL != ""
	}
	for _, p := range m.Pipelines {
		if p.Build != "" && !known[p.Build] || known["name:"+p.Name] {
			t.Errorf("%s is there twice, or lacks its %s", p.Name, p.Build)
		}
		for _, s := range p.Stages {
			for _, found := range reference.FindAllSubmatch(s.Inputs, -1) {
				if !known[string(found[1])] {
					t.Errorf("%s in %s takes %s, which is not there before it", s.Type, p.Name, found[1])
				}
			}
			if strings.Contains(string(s.Inputs)+string(s.Options), ".invalid") {
				t.Errorf("%s in %s counts on a server", s.Type, p.Name)
			}
		}
		known["name:"+p.Name] = true
	}
}

func wantPackages(t *testing.T, m manifest, repository string) {
	installed, sources := m.text("os", "org.osbuild.rpm"), m.Sources.Librepo
	own, _ := filepath.Glob(repository + "/*.rpm")
	if len(own) != 3 {
		t.Errorf("the repository has %v", own)
	}
	for _, path := range own {
		checksum := "sha256:" + digest(t, path)
		wantPhrases(t, installed, checksum)
		if item := sources.Items[checksum]; sources.Options.Mirrors[item.Mirror].URL+"/"+item.Path != "file://"+path {
			t.Errorf("%s is looked for at %+v", path, item)
		}
	}
	checksum := fmt.Sprintf("sha256:%x", sha256.Sum256([]byte(sitePackage)))
	if url := sources.Options.Mirrors[sources.Items[checksum].Mirror].URL; !slices.Contains([]string{"https://fixture.invalid/44/x86_64",
		"https://fixture.invalid/9/x86_64"}, url) {
		t.Errorf("the site's package comes from %q", url)
	}
	wantPhrases(t, strings.Join(strings.Fields(installed), ""), checksum+`","options":{"metadata":{"rpm.check_gpg":true`, "Zml4dHVyZQ==")
	wantPhrases(t, m.text("os", "org.osbuild.systemd"), "imgbuild-firstboot.service")
	var units struct {
		Disabled []string `json:"disabled_services"`
		Masked   []string `json:"masked_services"`
	}
	must(t, json.Unmarshal([]byte(m.text("os", "org.osbuild.systemd")), &units))
	if unit := "greenboot-healthcheck.service"; !slices.Contains(units.Disabled, unit) || !slices.Contains(units.Masked, unit) {
		t.Errorf("%s would reboot a node without public DNS: %+v", unit, units)
	}
	wantPhrases(t, m.text("os", "org.osbuild.copy"), "tree:///etc/site/motd")
}

// digests spares each format from reading the same packages again.
var digests = map[string]string{}

func digest(t *testing.T, path string) string {
	if digests[path] == "" {
		digests[path] = fmt.Sprintf("%x", sha256.Sum256(readFile(t, path)))
	}
	return digests[path]
}

func embeddedConfig(t *testing.T, m manifest) []byte {
	wantPhrases(t, m.text("ostree-deployment", "org.osbuild.ostree.deploy"), "$ignition_firstboot", "ignition.platform.id=metal")
	wantPhrases(t, m.text("ostree-deployment", "org.osbuild.ignition"), "{")
	copied := regexp.MustCompile(`(sha256:\w+)",\s*"to": "tree:///boot/ignition/config.ign"`).FindStringSubmatch(m.text("ostree-deployment", "org.osbuild.copy"))
	if copied == nil {
		t.Fatal("no stage writes the config")
	}
	config, err := base64.StdEncoding.DecodeString(m.Sources.Inline.Items[copied[1]].Data)
	must(t, err)
	return config
}

func wantConfig(t *testing.T, config []byte, role string) {
	wantPhrases(t, string(config), `"/etc/s"`, `"operator1"`, "/etc/imgbuild/")
	if hasKeys := strings.Contains(string(config), "ca.key"); hasKeys != (role == "controlplane") {
		t.Errorf("the CA's key is in the config of a %s: %v", role, hasKeys)
	}
}

func TestPackagesStayWhileAManifestNamesThem(t *testing.T) {
	p := newProject(t, "fedora-43")
	wantNodePackages := func(format string, want int) {
		t.Helper()
		p.build(t, 0, "--role worker --manifest-only --format "+format)
		if have, _ := filepath.Glob(p.path("out/worker.rpms/imgbuild-node-*")); len(have) != want {
			t.Errorf("after %s there are %v", format, have)
		}
	}
	wantNodePackages("raw", 1)
	must(t, put(p.path("site.toml"), siteBlueprint+"[[customizations.files]]\npath = '/usr/share/later'\n"))
	wantNodePackages("qcow2", 2)
	wantNodePackages("raw", 1)
}

func TestRefusals(t *testing.T) {
	p := newProject(t, "fedora-43")
	p.build(t, 1, "--role worker --manifest-only --format pxe,ova", "fedora-43 cannot give the format pxe", "the format ova")
	p.build(t, 1, "--role worker --manifest-only --install-to wwn=0x5000c500a1b2c3d4 --wipe", "names a disk too")
	p.build(t, 2, "--role worker --manifest-only --format raw --compress", "no disk for --compress")
	p.build(t, 2, "--role worker --manifest-only --rpm-url file://srv/rpms", "such as file:///")
	must(t, put(p.path("plain.toml"), "name = 'plain'\n"))
	p.build(t, 1, "--role worker --manifest-only --blueprint plain.toml --install-to bus=nvme", "cannot pick a disk by bus=nvme")
	must(t, put(p.path("wrong.toml"), "[customizations]\ntimezone.timezone = 'Europe/Lisboa'\nfirewall.ports = ['80:tcp']\nservices.masked = ['firewalld']\n"))
	p.build(t, 1, "--role worker --manifest-only --blueprint wrong.toml", "no time zone Europe/Lisboa", "turns that off")
	must(t, put(p.path("green.toml"), "[customizations]\nservices.enabled = ['greenboot-healthcheck']\n"))
	p.build(t, 1, "--role worker --manifest-only --blueprint green.toml", "green.toml:2", "greenboot would")
	p.build(t, 1, "--role worker --manifest-only --wipe --distro centos-9", "the lock was made for fedora-43")
	p.build(t, 1, "--role worker --manifest-only --distro debian-13", "customizations.repositories")

	must(t, put(p.path("lab.toml"), "distro = 'fedora-43'\n"))
	lab := exec.Command(need.Imgbuild(t), "lab", "up", "--provider=namespace", "--blueprint", p.path("lab.toml"))
	lab.Env = append(os.Environ(), "XDG_STATE_HOME="+t.TempDir(), "IMGBUILD_LAB=")
	said, _ := lab.CombinedOutput()
	wantPhrases(t, string(said), "lab.toml:1: distro: a lab gives each machine its config from outside")

	must(t, put(p.path("site.toml"), siteBlueprint+"[[packages]]\nname = 'x"+strings.ToLower(rand.Text())+"'\n"))
	p.build(t, 1, "--role worker --manifest-only --wipe", "imgbuild lock --update")
	p.build(t, 1, "--role worker --manifest-only --wipe --lock new.lock", "osbuild-depsolve-dnf", "--lock")
	p.env = append(p.env, "PATH="+t.TempDir())
	doctor := exec.Command(need.Imgbuild(t), "doctor", "--distro", p.distro)
	doctor.Env = append(os.Environ(), p.env...)
	said, _ = doctor.Output()
	wantPhrases(t, string(said), "ok    osbuild library", "FAIL  solver", "FAIL  osbuild ")
	if said := p.build(t, 1, "--role worker --wipe", "osbuild is not installed", "--manifest-only"); strings.Contains(said, " ...\n") {
		t.Errorf("work was done first:\n%s", said)
	}
	if left, _ := filepath.Glob(p.path("out/*")); len(left) > 0 {
		t.Errorf("%v is left", left)
	}
}
