package clusterspec

import (
	"crypto/ed25519"
	"strings"
	"testing"
)

func TestARevokedReleaseKeyNeverComesBack(t *testing.T) {
	keys := func(bytes ...byte) (all []ed25519.PublicKey) {
		for _, b := range bytes {
			all = append(all, ed25519.PublicKey{b})
		}
		return all
	}
	first := ReleaseKeys{Trusted: keys(2), Revoked: keys(1)}
	second := ReleaseKeys{Trusted: keys(3), Revoked: keys(2, 1)}
	stale := ReleaseKeys{Trusted: keys(4, 1)}
	want := ReleaseKeys{Trusted: keys(3, 4), Revoked: keys(1, 2)}
	for _, got := range []ReleaseKeys{first.Merge(second).Merge(stale), stale.Merge(second).Merge(first), want.Merge(want)} {
		if !got.Equal(want) {
			t.Errorf("got %v, want %v", got, want)
		}
	}
	if text, _ := (Spec{ReleaseKeys: ReleaseKeys{}.Merge(ReleaseKeys{})}).Text(); strings.Contains(string(text), "releaseKeys") {
		t.Errorf("a cluster without a rotation has the Spec %s", text)
	}
}
