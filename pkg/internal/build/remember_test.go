package build

import (
	"errors"
	"os"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"imgbuild/pkg/blueprint"
	"imgbuild/pkg/internal/build/lock"
	"imgbuild/pkg/internal/cache"
)

func TestAnswerThatNoLockHoldsExpires(t *testing.T) {
	t.Setenv("XDG_CACHE_HOME", t.TempDir())
	s, err := newSession(&blueprint.Blueprint{}, nil)
	if err != nil {
		t.Fatal(err)
	}
	defer s.cache.Close()
	key := cache.KeyOf("packages")
	for _, step := range []struct {
		name    string
		age     time.Duration
		options LockOptions
		// network is its answer, or empty if it is down.
		network, want, failure string
	}{
		{name: "offline, with an empty cache", options: LockOptions{Offline: true}, failure: "no earlier choice"},
		{name: "the first build", network: "first", want: "first"},
		{name: "the same day", age: time.Hour, network: "second", want: "first"},
		{name: "a later day, without a network", age: 48 * time.Hour, failure: "imgbuild lock --offline"},
		{name: "offline, when asked for", age: 48 * time.Hour, options: LockOptions{Offline: true}, want: "first"},
		{name: "a later day", age: 48 * time.Hour, network: "second", want: "second"},
		{name: "straight after", want: "second"},
		{name: "an update", options: LockOptions{Update: true}, network: "third", want: "third"},
	} {
		if dir, ok := s.cache.Lookup(answerKind, key); ok && step.age > 0 {
			if err := os.Chtimes(filepath.Join(dir, answerFile), time.Time{}, time.Now().Add(-step.age)); err != nil {
				t.Fatal(err)
			}
		}
		s.options = step.options
		got, err := remember(t.Context(), s, key, func(string) (string, error) {
			if step.network == "" {
				return "", errors.New("the network is down")
			}
			return step.network, nil
		})
		if step.failure != "" && (err == nil || !strings.Contains(err.Error(), step.failure)) || step.failure == "" && (err != nil || got != step.want) {
			t.Errorf("%s: got %q, %v", step.name, got, err)
		}
	}
}

func TestDowngradeIsRefused(t *testing.T) {
	deb := func(version string) pinnedPackages {
		return pinnedPackages{Debian: lock.Debian{System: []lock.Package{{Name: "openssl", Version: version}}}}
	}
	rpm := func(release string) pinnedPackages {
		tree := lock.RPMTree{Transactions: [][]lock.RPMPackage{{{Name: "openssl", Version: "3.5", Release: release}}}}
		return pinnedPackages{RPM: lock.RPM{Trees: map[string]lock.RPMTree{"os": tree}}}
	}
	for _, pair := range [][2]pinnedPackages{{deb("3.5.1-1"), deb("3.5.1-1+deb13u1")}, {deb("3.9"), deb("3.10")}, {rpm("9"), rpm("10")}} {
		older, newer := pair[0], pair[1]
		s := &session{blueprint: &blueprint.Blueprint{}}
		if err := s.refuseDowngrade(t.Context(), newer, older); err == nil || !strings.Contains(err.Error(), "openssl from 3.") {
			t.Errorf("%+v: %v", older, err)
		}
		allowed := &session{blueprint: s.blueprint, options: LockOptions{AllowDowngrade: true}}
		asked := &session{blueprint: &blueprint.Blueprint{Packages: []blueprint.Package{{Name: "openssl", Version: "3.*"}}}}
		err := errors.Join(s.refuseDowngrade(t.Context(), older, newer), s.refuseDowngrade(t.Context(), newer, newer),
			allowed.refuseDowngrade(t.Context(), newer, older), asked.refuseDowngrade(t.Context(), newer, older))
		if err != nil {
			t.Error(err)
		}
	}
}
