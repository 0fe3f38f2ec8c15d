// Package distro is all that the builder and the agent need to know about the bases' differences.
package distro

import (
	"slices"
	"strings"

	"imgbuild/internal/osimage/cpuarch"
)

// The bases.
const (
	Debian = "debian-13"
	Fedora = "fedora-44"
	CentOS = "centos-9"
	// Fedora43 gets no more updates.
	Fedora43 = "fedora-43"
)

// Names lists the bases, the default first.
var Names = []string{Debian, Fedora, Fedora43, CentOS}

// Facts are the properties of a family of distributions.
type Facts struct {
	// RPM holds for an rpm-ostree system.
	RPM bool
	// NetworkManager sets the network up, in place of systemd-networkd.
	NetworkManager bool
	// CADir takes further CAs, one in each file. UpdateCAs is the command that reads them, and
	// SystemCAs matches the OS's own.
	CADir, SystemCAs string
	UpdateCAs        []string
	// rootArgs are the kernel arguments that this family alone needs.
	rootArgs []string
}

// KernelArgs come before a blueprint's. They put the screen last, as a serial port may be absent, and reboot on a panic.
func (f Facts) KernelArgs(arch string) []string {
	return slices.Concat(f.rootArgs, []string{"console=" + cpuarch.Of(arch).SerialConsole + ",115200", "console=tty0", "panic=10"})
}

// Of returns the facts of a base. Any other name is taken for Debian.
func Of(name string) Facts {

	if strings.HasPrefix(name, "fedora-") || strings.HasPrefix(name, "centos-") {
		return Facts{
			RPM:            true,
			NetworkManager: true,
			CADir:          "/etc/pki/ca-trust/source/anchors",
			SystemCAs:      "/usr/share/pki/ca-trust-source/*.p11-kit",
			UpdateCAs:      []string{"update-ca-trust", "extract"},
		}
	}
	return Facts{
		CADir:     "/usr/local/share/ca-certificates",
		SystemCAs: "/usr/share/ca-certificates/*/*",
		// Without --fresh, the links to a removed certificate would stay.
		UpdateCAs: []string{"update-ca-certificates", "--fresh"},
		rootArgs:  []string{"rw", "quiet"},
	}
}
