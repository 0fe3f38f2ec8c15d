package debian

import (
	"fmt"
	"strings"
	"testing"

	"imgbuild/pkg/internal/build/lock"
)

func TestChronyReplacesTimesyncdAndOtherConflictsAreNamed(t *testing.T) {
	m := newMirror(t)
	for _, daemon := range []string{"systemd-timesyncd", "chrony", "ntpsec"} {
		m.add(t, daemon, "1", "Provides: time-daemon\nConflicts: time-daemon\n")
	}
	m.add(t, "openssh-server", "1", "")
	m.add(t, "sudo", "1", "")
	m.publish(t)

	pinned, _, err := m.Resolve(t.Context(), load(t, "[[packages]]\nname = 'chrony'\n"))
	must(t, err)
	if _, found := find(pinned.System, "systemd-timesyncd"); found || len(Missing(pinned, m.Arch)) > 0 {
		t.Errorf("the lock has %v, and lacks %v", pinned.System, Missing(pinned, m.Arch))
	}
	_, _, err = m.Resolve(t.Context(), load(t, "[[packages]]\nname = 'ntpsec'\n"))
	if text := fmt.Sprint(err); !strings.Contains(text, "bp.toml:2: packages: ntpsec cannot be installed") || !strings.Contains(text, "use chrony") {
		t.Errorf("got %v", err)
	}
}

func TestEarlierLockGivesVMwareToolsToEveryFormat(t *testing.T) {
	tools, library := lock.Package{Name: "open-vm-tools"}, lock.Package{Name: "libxml2"}
	merged := MergeVMwareSet(lock.Debian{
		System: []lock.Package{{Name: "systemd"}}, VMware: []lock.Package{library, tools}, ControlPlane: []lock.Package{library},
	})
	if len(merged.System) != 3 || merged.System[1] != tools || len(merged.VMware)+len(merged.ControlPlane) > 0 {
		t.Errorf("got %+v", merged)
	}
}
