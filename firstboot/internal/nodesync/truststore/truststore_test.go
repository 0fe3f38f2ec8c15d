package truststore

import (
	"context"
	"errors"
	"testing"

	"imgbuild/firstboot/internal/nodetest"
	"imgbuild/internal/osimage/distro"
)

func TestUnfinishedChangeAndUpgradeAreCaughtUp(t *testing.T) {
	machine, bundle := nodetest.NewMachine(t), nodetest.NewAuthority(t).PEM
	var reloaded bool
	var cut error
	store := Store{Distro: distro.Of(distro.Debian), Root: machine.Root,
		Run:    func(context.Context, string, ...string) (string, error) { return "", cut },
		Reload: func(context.Context) error { reloaded = true; return nil }}
	expect := func(when, bundle string, want bool) {
		t.Helper()
		reloaded = false
		if err := store.Sync(t.Context(), bundle); !errors.Is(err, cut) || reloaded != want {
			t.Errorf("%s: reloaded: %t, with %v", when, reloaded, err)
		}
	}
	expect("at first", bundle, true)
	expect("with no change", bundle, false)
	machine.Write("/usr/share/ca-certificates/mozilla/new.crt", "new")
	expect("after an upgrade", bundle, true)
	for _, after := range []string{bundle, ""} {
		cut = errors.New("power cut")
		expect("in a removal", "", false)
		cut = nil
		expect("after a removal that was cut short", after, true)
	}
}
