//go:build e2e

package rpm

import (
	"errors"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"

	"github.com/goreleaser/nfpm/v2"
	"github.com/goreleaser/nfpm/v2/rpm"

	"imgbuild/ci/internal/need"
	"imgbuild/internal/testutil/testneed"
)

func TestRealDNFInstallsThePayload(t *testing.T) {
	need.Root(t)
	testneed.Programs(t, "rpm", "dnf", "systemd-analyze")
	for distro, role := range map[string]string{"fedora-44": "worker", "centos-9": "controlplane"} {
		t.Run(distro, func(t *testing.T) {
			p, root := newProject(t, distro), t.TempDir()
			p.build(t, 0, "--manifest-only --format ostree --role "+role)
			repository := p.path("out/" + role + ".rpms")
			packages, _ := filepath.Glob(repository + "/*.rpm")
			query := func(args ...string) string { return need.Output(t, exec.Command("rpm", append(args, packages...)...)) }
			wantPhrases(t, query("--checksig"), "digests OK")
			if scripts := query("--query", "--scripts", "--triggers", "--package"); scripts != "" {
				t.Errorf("rpm-ostree would have to run:\n%s", scripts)
			}
			for path := range strings.Lines(query("--query", "--list", "--package")) {
				if !strings.HasPrefix(path, "/usr/") || strings.HasPrefix(path, "/usr/local") || strings.HasPrefix(path, "/usr/etc") {
					t.Errorf("rpm-ostree takes no file at %s", path)
				}
			}

			dnf := func(args ...string) *exec.Cmd {
				return exec.Command("dnf", append([]string{"--assumeyes", "--noplugins", "--nogpgcheck", "--releasever=1", "--installroot", root,
					"--repofrompath=own,file://" + repository, "--repo=own", "install", "imgbuild-node"}, args...)...)
			}
			said, _ := dnf().CombinedOutput()
			wantPhrases(t, string(said), "nothing provides container-selinux")
			need.Output(t, dnf(fixtureProviding(t, strings.Fields(query("--query", "--requires", "--package")))))
			need.Output(t, exec.Command("rpm", "--root", root, "--verify", "--nouser", "--nogroup", "imgbuild-node", "imgbuild-kubernetes", "imgbuild-containers"))
			wantPhrases(t, need.Output(t, exec.Command(root+"/usr/bin/kubelet", "--version")), "Kubernetes v1.")
			wantPhrases(t, string(readFile(t, root+"/usr/lib/systemd/system/greenboot-.service.d/imgbuild.conf")), "ConditionPathExists=!/\n")
			wantSoundUnits(t, root)
		})
	}
}

// fixtureProviding returns an empty package that stands for those of the distribution.
func fixtureProviding(t *testing.T, requirements []string) string {
	info := &nfpm.Info{Name: "fixture", Version: "1", Arch: "x86_64"}
	for _, name := range requirements {
		if name[0] >= 'a' && !strings.HasPrefix(name, "imgbuild") && !strings.HasPrefix(name, "rpmlib") {
			info.Provides = append(info.Provides, name)
		}
	}
	file, err := os.Create(filepath.Join(t.TempDir(), "fixture.rpm"))
	must(t, err)
	must(t, errors.Join(rpm.DefaultRPM.Package(nfpm.WithDefaults(info), file), file.Close()))
	return file.Name()
}

// wantSoundUnits borrows systemd's own units from this machine, and fakes only the programs of the distribution.
func wantSoundUnits(t *testing.T, root string) {
	units, _ := filepath.Glob(root + "/usr/lib/systemd/system/*.service")
	need.Output(t, exec.Command("cp", "--archive", "--no-clobber", "/usr/lib/systemd/system", root+"/usr/lib/systemd/"))
	for _, program := range []string{"/usr/sbin/keepalived", "/usr/bin/env", "/usr/bin/systemctl", "/usr/bin/update-ca-trust"} {
		must(t, errors.Join(put(root+program, ""), os.Chmod(root+program, 0o755)))
	}
	for i := range units {
		units[i] = filepath.Base(units[i])
	}
	wantPhrases(t, strings.Join(units, " "), "imgbuild-firstboot.service", "kubelet.service", "containerd.service")
	said, err := exec.Command("systemd-analyze", append([]string{"verify", "--man=no", "--recursive-errors=no", "--root", root}, units...)...).CombinedOutput()
	if err != nil {
		t.Errorf("systemd-analyze: %v\n%s", err, said)
	}
}
