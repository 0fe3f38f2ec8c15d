package build

import (
	"strings"
	"testing"

	"imgbuild/internal/osimage/cpuarch"
	"imgbuild/pkg/blueprint"
	"imgbuild/pkg/internal/build/debian"
	"imgbuild/pkg/internal/build/kubebin"
	"imgbuild/pkg/internal/build/lock"
	"imgbuild/pkg/internal/progress"
)

// lockWithout has every package and program that a worker needs, but for the named packages.
func lockWithout(names string) lock.Lock {
	var packages []lock.Package
	for _, name := range debian.Missing(lock.Debian{}, cpuarch.AMD64) {
		if !strings.Contains(names, " "+name+" ") {
			packages = append(packages, lock.Package{Name: name})
		}
	}
	pinned := lock.Lock{Debian: lock.Debian{System: packages, Tools: packages, Parts: packages, Firmware: packages, CrossTools: packages}}
	for _, name := range kubebin.Missing(lock.Kubernetes{}) {
		pinned.Kubernetes.Programs = append(pinned.Kubernetes.Programs, lock.Program{Name: name})
	}
	return pinned
}

func TestFrozenLockFromBeforeAppArmorStillBuilds(t *testing.T) {
	var said strings.Builder
	s := &session{arch: cpuarch.AMD64, blueprint: &blueprint.Blueprint{}, progress: progress.New(&said)}
	earlier := lockWithout(" apparmor linux-sysctl-defaults tzdata-legacy open-vm-tools intel-microcode shim-helpers-amd64-signed ")
	earlier.Debian.VMware = []lock.Package{{Name: "open-vm-tools"}}
	if _, err := s.complete(t.Context(), "old.lock", earlier, lockUse{frozen: true}); err != nil {
		t.Fatal(err)
	}
	if text := said.String(); !strings.Contains(text, "without AppArmor for pods") || strings.Contains(text, "VMware") {
		t.Errorf("the build says %q", text)
	}
	if _, err := s.complete(t.Context(), "old.lock", lockWithout(" apparmor ostree "), lockUse{frozen: true}); err == nil {
		t.Error("a lock without ostree builds")
	}
}
