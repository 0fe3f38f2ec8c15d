package vm

import (
	"strings"
	"testing"
	"time"
)

func TestOnlyTheOwnerKnowsItsTag(t *testing.T) {
	owner, m := NewOwner("lab", "shop", "here"), Machine{Name: "cp-1", Revision: "a&b <c>", Created: time.Unix(1e9, 0)}
	tag := owner.Tag(m)
	if got, owned := owner.Owns("my notes\n" + tag + " and more"); !owned || got != m || strings.ContainsAny(tag, "<>& ,'\"") {
		t.Errorf("%s gives %+v, %t", tag, got, owned)
	}
	for _, other := range []Owner{NewOwner("lab", "shop", "there"), NewOwner("pool", "shop", "here"), NewOwner("lab", "shop-2", "here")} {
		if _, owned := other.Owns(tag); owned || strings.HasPrefix(owner.Prefix(), other.Prefix()) {
			t.Errorf("%s takes what is %s's", other, owner)
		}
	}
}

// Machines outlive releases, so this text has to stay readable.
func TestStoredTag(t *testing.T) {
	got, owned := NewOwner("pool", "batch", "sha256:00").Owns("imgbuild:v1:created=1000000000;name=batch-x;owner=pool.batch.ee660bbd;revision=r1")
	if want := (Machine{Name: "batch-x", Revision: "r1", Created: time.Unix(1e9, 0)}); !owned || got != want {
		t.Errorf("got %+v, %t", got, owned)
	}
}

func TestOneClaimAtATime(t *testing.T) {
	owner := NewOwner("lab", "shop", t.TempDir())
	for range 2 {
		release, err := owner.Claim()
		if err != nil {
			t.Fatal(err)
		}
		if _, err := owner.Claim(); err == nil || !strings.Contains(err.Error(), "another imgbuild") {
			t.Errorf("a second claim gives %v", err)
		}
		release()
	}
}
