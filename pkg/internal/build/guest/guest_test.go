package guest

import (
	"path/filepath"
	"strings"
	"testing"

	"imgbuild/internal/osimage/cpuarch"
	"imgbuild/internal/testutil/testneed"
)

func TestAProgramOfAnotherVersionIsRefused(t *testing.T) {
	dir := Dir{filepath.Dir(testneed.Built(t, "lib/imgbuild/"+cpuarch.Host+"/ignition")), cpuarch.Host}
	own := Program{Ignition.File, "github.com/coreos/ignition/v2", "2.24.0"}
	if err := dir.Check(own); err != nil {
		t.Error(err)
	}
	own.Version = "0.0.1"
	if err := dir.Check(own); err == nil || !strings.Contains(err.Error(), "is not built from "+own.Module+" 0.0.1") {
		t.Errorf("got %v", err)
	}
	dir.Arch = cpuarch.Other(dir.Arch)
	if err := dir.Check(Ignition); err == nil || !strings.Contains(err.Error(), "is built for "+cpuarch.Host) {
		t.Errorf("got %v", err)
	}
	if err := (Dir{t.TempDir(), cpuarch.Host}).Check(Runc, CNIPlugin("bridge"), CNIPlugin("vlan")); err == nil || !strings.Contains(err.Error(), "(cni, runc)") {
		t.Errorf("got %v", err)
	}
}
