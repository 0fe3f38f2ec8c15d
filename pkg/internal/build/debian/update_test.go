package debian

import (
	"errors"
	"fmt"
	"slices"
	"testing"

	"imgbuild/pkg/blueprint"
	"imgbuild/pkg/internal/build/lock"
)

func TestUpdateMovesOnlyTheNamedPackages(t *testing.T) {
	m := newMirror(t)
	publish := func(version string) {
		m.add(t, "libssl", version, "Source: openssl\n")
		m.add(t, "openssl", version, "Depends: libssl (>= "+version+")\n")
		m.add(t, "jq", version, "Depends: libc6 (>= "+version+")\n")
		m.add(t, "libc6", version, "Essential: yes\n")
		m.add(t, "catatonit", version, "")
		delete(m.entries, "linux-image-1-amd64")
		m.add(t, "linux-image-"+version+"-amd64", version, "")
		m.add(t, "linux-image-amd64", version, "Depends: linux-image-"+version+"-amd64\n")
		m.publish(t)
	}
	publish("1")
	bp := &blueprint.Blueprint{Packages: []blueprint.Package{{Name: "openssl"}, {Name: "jq"}}}
	old, _, err := m.Resolve(t.Context(), bp)
	must(t, err, m.download(t.Context(), old.All()))
	publish("2")

	for name, want := range map[string]string{
		"openssl": "[libssl openssl]", "catatonit": "[catatonit]", "linux-image-amd64": "[linux-image-2-amd64 linux-image-amd64]",
	} {
		updated, _, err := m.Update(t.Context(), bp, old, []string{name})
		must(t, err)
		var moved []string
		for _, pkg := range slices.DeleteFunc(updated.All(), func(pkg lock.Package) bool { return slices.Contains(old.All(), pkg) }) {
			moved = append(moved, pkg.Name)
		}
		if fmt.Sprint(moved) != want || len(updated.All()) != len(old.All()) {
			t.Errorf("an update of %s moves %v, want %s, and leaves %d of %d pins", name, moved, want, len(updated.All()), len(old.All()))
		}
	}
	if _, _, err := m.Update(t.Context(), bp, old, []string{"jq"}); !errors.Is(err, ErrPinsInTheWay) {
		t.Errorf("jq needs a newer libc6: %v", err)
	}
}
