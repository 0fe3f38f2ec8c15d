//go:build integration

package nsnode

import (
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"imgbuild/ci/internal/need"
	"imgbuild/internal/osimage/configarea"
	"imgbuild/internal/sys/nsnode"
	"imgbuild/internal/testutil/testneed"
)

// Image is the root tree and the embedded Ignition config of an ISO.
type Image struct {
	iso string
	// device is a loop device on the ISO's root file system.
	device   string
	ignition []byte
}

// Build runs "imgbuild build" for an ISO of role, and opens it.
func Build(t testing.TB, role string, flags ...string) Image {
	t.Helper()
	need.Root(t) // before the slow part
	testneed.Programs(t, "xorriso")
	return Open(t, need.Build(t, role, "iso", withoutInstaller(flags)...))
}

// withoutInstaller says outright what a control plane's ISO needs to hear. These nodes run no installer.
func withoutInstaller(flags []string) []string {
	if slices.ContainsFunc(flags, func(flag string) bool { return strings.HasPrefix(flag, "--install-to") }) {
		return flags
	}
	return slices.Concat(flags, []string{"--install-to=none"})
}

// Open makes an ISO ready to boot, until the test ends.
func Open(t testing.TB, iso string) Image {
	t.Helper()
	need.Root(t)
	testneed.Programs(t, "xorriso")
	roots, _ := filepath.Glob(extract(t, iso, "/imgbuild") + "/root-*.squashfs")
	if len(roots) != 1 {
		t.Fatalf("%s has the root images %q, want one", iso, roots)
	}
	loop, err := nsnode.AttachLoop(roots[0], 0, 0)
	if err != nil {
		testneed.Missing(t, "cannot make a loop device: %v", err)
	}
	t.Cleanup(func() { _ = loop.Close() })
	return Image{iso: iso, device: loop.Name(), ignition: embeddedConfig(t, iso)}
}

// Personalize returns the image as "imgbuild personalize" changes it. The two share their
// root tree, and so the page cache.
func (i Image) Personalize(t testing.TB, flags ...string) Image {
	t.Helper()
	iso := filepath.Join(t.TempDir(), "personalized.iso")
	need.Run(t, slices.Concat([]string{"personalize", i.iso, "-o", iso}, withoutInstaller(flags))...)
	i.ignition = embeddedConfig(t, iso)
	_ = os.Remove(iso) // before it is written to disk
	return i
}

func embeddedConfig(t testing.TB, iso string) []byte {
	t.Helper()
	area, err := os.ReadFile(extract(t, iso, "/images/ignition.img"))
	testneed.Must(t, err)
	config, err := configarea.Unpack(area)
	testneed.Must(t, err)
	return config
}

func extract(t testing.TB, iso, path string) string {
	t.Helper()
	target := filepath.Join(t.TempDir(), filepath.Base(path))
	need.Output(t, exec.CommandContext(t.Context(), "xorriso", "-osirrox", "on", "-indev", iso, "-extract", path, target))
	return target
}

// WithConfig returns the image with another Ignition config in place of its own.
func (i Image) WithConfig(ignition []byte) Image {
	i.ignition = ignition
	return i
}
