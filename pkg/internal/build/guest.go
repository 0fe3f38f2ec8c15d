package build

import (
	"os"
	"path/filepath"
	"slices"
	"strings"

	"imgbuild/internal/text/problem"
	"imgbuild/pkg/internal/build/debian"
	"imgbuild/pkg/internal/build/payload"
)

// guestDirVariable overrides where the guest programs are.
const guestDirVariable = "IMGBUILD_GUEST_DIR"

// guestPrograms are the paths of our programs that go into images.
type guestPrograms struct {
	dir  string
	node payload.Guests
	boot debian.BootPrograms
}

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
	var missing []string
	find := func(name string) string {
		path := filepath.Join(dir, name)
		if info, err := os.Stat(path); err != nil || !info.Mode().IsRegular() {
			missing = append(missing, name)
		}
		return path
	}
	found := guestPrograms{
		dir: dir,
		node: payload.Guests{
			Agent: find("imgbuild-firstboot"), Controller: find("imgbuild-controller"), Routes: find("imgbuild-routes"), CoreDNS: find("coredns"),
		},
		boot: debian.BootPrograms{Boot: find("imgbuild-boot"), Ignition: find("ignition")},
	}
	if len(missing) > 0 {
		slices.Sort(missing)
		return found, problem.Errorf("programs that go into images are missing from %s (%s)", dir, strings.Join(missing, ", ")).
			WithRemedy("run 'make build' or 'make install', or set %s", guestDirVariable)
	}
	return found, nil
}
