//go:build integration

package nsnode

import (
	"errors"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"testing"

	"golang.org/x/sys/unix"

	"imgbuild/ci/internal/need"
	"imgbuild/internal/configarea"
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
	need.Programs(t, "xorriso")
	return Open(t, need.Build(t, role, "iso", flags...))
}

// Open makes an ISO ready to boot, until the test ends.
func Open(t testing.TB, iso string) Image {
	t.Helper()
	need.Root(t)
	need.Programs(t, "xorriso")
	roots, _ := filepath.Glob(extract(t, iso, "/imgbuild") + "/root-*.squashfs")
	if len(roots) != 1 {
		t.Fatalf("%s has the root images %q, want one", iso, roots)
	}
	loop, err := attachLoop(roots[0])
	if err != nil {
		need.Missing(t, "cannot make a loop device: %v", err)
	}
	t.Cleanup(func() { _ = loop.Close() })
	return Image{iso: iso, device: loop.Name(), ignition: embeddedConfig(t, iso)}
}

// Personalize returns the image as "imgbuild personalize" changes it. The two share their
// root tree, and so the page cache.
func (i Image) Personalize(t testing.TB, flags ...string) Image {
	t.Helper()
	iso := filepath.Join(t.TempDir(), "personalized.iso")
	need.Run(t, slices.Concat([]string{"personalize", i.iso, "-o", iso}, flags)...)
	i.ignition = embeddedConfig(t, iso)
	_ = os.Remove(iso) // before it is written to disk
	return i
}

func embeddedConfig(t testing.TB, iso string) []byte {
	t.Helper()
	area, err := os.ReadFile(extract(t, iso, "/images/ignition.img"))
	if err != nil {
		t.Fatal(err)
	}
	config, err := configarea.Unpack(area)
	if err != nil {
		t.Fatal(err)
	}
	return config
}

func extract(t testing.TB, iso, path string) string {
	t.Helper()
	target := filepath.Join(t.TempDir(), filepath.Base(path))
	need.Output(t, exec.CommandContext(t.Context(), "xorriso", "-osirrox", "on", "-indev", iso, "-extract", path, target))
	return target
}

// attachLoop returns a read-only loop device that goes away with its last user.
func attachLoop(path string) (*os.File, error) {
	backing, err := os.Open(path)
	if err != nil {
		return nil, err
	}
	defer backing.Close()
	control, err := os.Open("/dev/loop-control")
	if err != nil {
		return nil, err
	}
	defer control.Close()

	config := unix.LoopConfig{Fd: uint32(backing.Fd()), Info: unix.LoopInfo64{Flags: unix.LO_FLAGS_READ_ONLY | unix.LO_FLAGS_AUTOCLEAR}}
	for range 10 {
		number, err := unix.IoctlRetInt(int(control.Fd()), unix.LOOP_CTL_GET_FREE)
		if err != nil {
			return nil, err
		}
		loop, err := os.Open(fmt.Sprintf("/dev/loop%d", number))
		if err != nil {
			return nil, err
		}
		if err = unix.IoctlLoopConfigure(int(loop.Fd()), &config); err == nil {
			return loop, nil
		}
		_ = loop.Close()
		if !errors.Is(err, unix.EBUSY) {
			return nil, err
		}
	}
	return nil, errors.New("other programs keep taking the free one")
}
