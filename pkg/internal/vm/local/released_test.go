package local

import (
	"testing"

	"imgbuild/internal/testutil/released"
)

func TestReleasedRecordOpensWhole(t *testing.T) {
	host := &Host{dir: released.Copy(t, "lab/machines")}
	loaded, err := host.read("worker-1")
	released.ExpectWhole(t, released.Read(t, "lab/machines/worker-1/"+recordFile), loaded, err)
}
