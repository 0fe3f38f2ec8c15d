package clock

import (
	"testing"

	"imgbuild/internal/testutil/released"
)

func TestReleasedRecordKeepsItsTime(t *testing.T) {
	keeper := Keeper{Root: released.Copy(t, "worker")}
	released.ExpectWhole(t, released.Read(t, "worker"+Path), record{Version: version, Confirmed: keeper.confirmed()}, nil)
}
