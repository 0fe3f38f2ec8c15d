package poolconfig

import (
	"fmt"
	"testing"

	"imgbuild/firstboot/internal/nodetest"
	"imgbuild/internal/testutil/testneed"
)

func TestOnlyTheLatestFailuresAreKept(t *testing.T) {
	root := t.TempDir()
	ledger, err := Load(root)
	testneed.Must(t, err)
	for i := range maxFailures + 1 {
		testneed.Must(t, ledger.Begin(fmt.Sprint(i)))
		testneed.Must(t, ledger.Fail(fmt.Sprint(i), "bad"))
	}
	ledger, err = Load(root)
	if err != nil || ledger.Objection("0") != "" || ledger.Objection("1") != "bad" || ledger.Objection(fmt.Sprint(maxFailures)) != "bad" {
		t.Errorf("got %+v, %v", ledger, err)
	}
}

func TestUnreadableLedgerPutsNothingInForce(t *testing.T) {
	machine := nodetest.NewMachine(t)
	for _, text := range []string{"{", `{"version":2,"good":"maxPods: 1"}`} {
		machine.Write(Path, text)
		if ledger, err := Load(machine.Root); err == nil || ledger.Good != "" {
			t.Errorf("%s: got %+v, %v", text, ledger, err)
		}
	}
}
