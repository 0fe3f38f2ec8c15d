package build

import (
	"fmt"
	"os"
	"path/filepath"
)

// guestDirVariable overrides where the guest programs are.
const guestDirVariable = "IMGBUILD_GUEST_DIR"

// guestPrograms are the paths of our programs that go into images.
type guestPrograms struct{ agent, boot, ignition string }

// findGuestPrograms looks where 'make build' and 'make install' put them.
func findGuestPrograms() (guestPrograms, error) {
	dir := os.Getenv(guestDirVariable)
	if dir == "" {
		self, err := os.Executable()
		if err != nil {
			return guestPrograms{}, err
		}
		dir = filepath.Join(filepath.Dir(self), "..", "lib", "imgbuild", arch)
	}
	dir, err := filepath.Abs(dir)
	if err != nil {
		return guestPrograms{}, err
	}
	found := guestPrograms{
		agent: filepath.Join(dir, "imgbuild-firstboot"), boot: filepath.Join(dir, "imgbuild-boot"), ignition: filepath.Join(dir, "ignition"),
	}
	for _, path := range []string{found.agent, found.boot, found.ignition} {
		if _, err := os.Stat(path); err != nil {
			return found, fmt.Errorf("%s, which goes into images, is missing: run 'make build' or 'make install', or set %s", path, guestDirVariable)
		}
	}
	return found, nil
}
