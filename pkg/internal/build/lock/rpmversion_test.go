package lock

import (
	"cmp"
	"testing"
)

func TestRPMVersionsAreInRPMsOrder(t *testing.T) {
	ascending := []string{"1.0~rc1", "1.0~rc2", "1.0", "1.0^git1", "1.0a", "1.0.1", "1.9", "1.010", "2"}
	for i, a := range ascending {
		for j, b := range ascending {
			if got := (RPMPackage{Version: a}).Compare(RPMPackage{Version: b}); got != cmp.Compare(i, j) {
				t.Errorf("%s against %s: %d", a, b, got)
			}
		}
	}
	if (RPMPackage{Epoch: 1, Version: "1"}).Compare(RPMPackage{Version: "2"}) <= 0 {
		t.Error("the epoch does not come first")
	}
	if (RPMPackage{Version: "1", Release: "9.fc44"}).Compare(RPMPackage{Version: "1", Release: "10.fc44"}) >= 0 {
		t.Error("the release does not count")
	}
}
