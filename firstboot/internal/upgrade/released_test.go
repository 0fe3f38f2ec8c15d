package upgrade

import (
	"testing"

	"imgbuild/internal/testutil/released"
)

func TestReleasedRecordOpensWhole(t *testing.T) {
	loaded, err := loadRecord(released.Copy(t, "worker"))
	released.ExpectWhole(t, released.Read(t, "worker"+RecordPath), loaded, err)
}
