package cni

import (
	"testing"

	"imgbuild/internal/testutil/released"
)

func TestReleasedRecordKeepsItsDigests(t *testing.T) {
	digests := loadRecord(released.Copy(t, "worker"))
	released.ExpectWhole(t, released.Read(t, "worker"+recordPath), record{Version: 1, Digests: digests}, nil)
}
