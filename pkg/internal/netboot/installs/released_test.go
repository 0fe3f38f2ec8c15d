package installs

import (
	"path/filepath"
	"testing"
	"time"

	"imgbuild/internal/testutil/released"
)

func TestReleasedStateInstallsNoMachineTwice(t *testing.T) {
	f := &fleet{T: t, clock: time.Now()}
	f.open(filepath.Join(released.Copy(t, "."), "serve.db"), roomy)
	if entries := f.Entries(); len(entries) != 3 {
		t.Fatalf("the inventory is %+v", entries)
	}
	f.want(0, Expected, true)
	f.want(1, Ready, false)
	f.want(2, Joining, false)
}
