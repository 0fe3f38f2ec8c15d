package lock

import (
	"slices"
	"strings"
	"testing"
)

func TestChangesNameEachPinThatMoved(t *testing.T) {
	rpms := func(release string) RPM {
		bash := RPMPackage{Name: "bash", Arch: "x86_64", Version: "5", Release: release}
		return RPM{Trees: map[string]RPMTree{"os": {Transactions: [][]RPMPackage{{bash}}}}}
	}
	image := func(digit string) []Container {
		return []Container{{Name: "shop:1", Digest: "sha256:" + strings.Repeat(digit, 64)}}
	}
	same := Package{Name: "sudo", Version: "1"}
	before := Lock{Kubernetes: Kubernetes{Version: "1.35.12"}, RPM: rpms("1"), Containers: image("a"),
		Debian: Debian{System: []Package{same, {Name: "jq", Version: "1.7"}}}}
	after := Lock{Kubernetes: Kubernetes{Version: "1.34.3"}, RPM: rpms("2"), Containers: image("b"),
		Debian: Debian{Tools: []Package{same, {Name: "zstd", Version: "1.5"}}}}
	want := []string{
		"bash.x86_64 5-1 -> 5-2", "jq 1.7 -> none", "kubernetes 1.35.12 -> 1.34.3",
		"shop:1 sha256:aaaaaaaaaaaa -> sha256:bbbbbbbbbbbb", "zstd none -> 1.5",
	}
	if got := Changes(before, after); !slices.Equal(got, want) {
		t.Errorf("got %q, want %q", got, want)
	}
	if got := Changes(after, after); got != nil {
		t.Errorf("a lock differs from itself in %q", got)
	}
}
