// Package distro is all that the builder and the agent need to know about the bases' differences.
package distro

import "strings"

// The bases.
const (
	Debian = "debian-13"
	Fedora = "fedora-43"
	CentOS = "centos-9"
)

// Names lists them, the default first.
var Names = []string{Debian, Fedora, CentOS}

// Facts are those of a family of distributions.
type Facts struct {
	// RPM holds for an rpm-ostree system.
	RPM bool
	// NetworkManager sets the network up, in place of systemd-networkd.
	NetworkManager bool
	// CADir takes further CAs, one in each file. UpdateCAs is the command that reads them, and
	// SystemCAs matches the OS's own.
	CADir, SystemCAs string
	UpdateCAs        []string
}

// Of returns the facts of a base. Any other name is taken for Debian.
func Of(name string) Facts {
	if strings.HasPrefix(name, "fedora-") || strings.HasPrefix(name, "centos-") {
		return Facts{RPM: true, NetworkManager: true,
			CADir: "/etc/pki/ca-trust/source/anchors", SystemCAs: "/usr/share/pki/ca-trust-source/*.p11-kit", UpdateCAs: []string{"update-ca-trust", "extract"}}
	}
	// Without --fresh, the links to a removed certificate would stay.
	return Facts{CADir: "/usr/local/share/ca-certificates", SystemCAs: "/usr/share/ca-certificates/*/*", UpdateCAs: []string{"update-ca-certificates", "--fresh"}}
}
