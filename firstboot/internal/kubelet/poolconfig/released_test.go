package poolconfig

import (
	"testing"

	"imgbuild/internal/testutil/released"
)

func TestReleasedLedgerOpensWhole(t *testing.T) {
	ledger, err := Load(released.Copy(t, "worker"))
	released.ExpectWhole(t, released.Read(t, "worker"+Path), ledger, err)
}
