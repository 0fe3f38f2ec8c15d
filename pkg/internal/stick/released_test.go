package stick

import (
	"testing"

	"imgbuild/internal/testutil/released"
)

func TestReleasedReportIsReadWhole(t *testing.T) {
	visits, err := Read(released.Copy(t, "stick"))
	if len(visits) != 1 {
		t.Fatalf("got %+v, %v", visits, err)
	}
	released.ExpectWhole(t, released.Read(t, "stick/imgbuild/reports/box-3fa94c01de/report.json"), visits[0].Report, err)
}
