// Package image finds, reads and replaces the Ignition config that an image carries,
// and the image's description of itself. Formats are told by content.
package image

import (
	"encoding/json"
	"strings"

	"imgbuild/internal/osimage/cpuarch"
	"imgbuild/internal/text/problem"
	"imgbuild/pkg/internal/input/field"
	"imgbuild/pkg/nodeconfig"
)

// InfoVersion is the format version of Info.
const InfoVersion = 1

// maxInfoSize is about twenty times the description of a usual image.
const maxInfoSize = 1000 << 10

// The formats of an image.
const (
	ISO     = "iso"
	Raw     = "raw"
	QCOW2   = "qcow2"
	OSTree  = "ostree"
	PXE     = "pxe"
	Vagrant = "vagrant"
	OVA     = "ova"
)

// Suffix returns how the name of an image of this format ends.
func Suffix(format string) string {
	if format == Vagrant {
		return ".box"
	}
	return "." + format
}

// BaseName returns how the names of a build's outputs begin.
func BaseName(role nodeconfig.Role, arch string) string {
	if arch == cpuarch.AMD64 {
		return string(role)
	}
	return string(role) + "-" + arch
}

// FormatOfName returns the format that a file's name suggests, or "".
func FormatOfName(path string) string {
	for _, format := range []string{ISO, Raw, QCOW2, Vagrant, OVA} {
		if strings.HasSuffix(strings.ToLower(path), Suffix(format)) {
			return format
		}
	}
	return ""
}

// IsFolder holds for the formats that are no single file.
func IsFolder(format string) bool { return format == OSTree || format == PXE }

// IsLive holds for the formats that run in memory, or install themselves.
func IsLive(format string) bool { return format == ISO || format == PXE }

// Info describes an image to inspect and personalize, which do not open its filesystems.
// It holds nothing about a site.
type Info struct {
	// Version is set on writing. It is 0 when read from an ISO that is not imgbuild's.
	Version int `json:"version"`
	// Format is set on reading to what the file is now: a disk may have been converted.
	Format string `json:"format"`
	// Commit is the checksum of the ostree commit.
	Commit   string           `json:"commit"`
	Image    nodeconfig.Image `json:"image"`
	Packages []Package        `json:"packages,omitempty"`
	// Programs are the programs that no package brings.
	Programs []Program `json:"programs,omitempty"`
	// DriversWithoutFirmware are the kernel modules that the OS has none of the firmware for.
	DriversWithoutFirmware []string `json:"driversWithoutFirmware,omitempty"`
	// Units, Users and Groups are those of the OS, which a config may refer to.
	Units  []string `json:"units,omitempty"`
	Users  []string `json:"users,omitempty"`
	Groups []string `json:"groups,omitempty"`
	// Paths are the paths in /etc and /var, which a config may collide with.
	Paths map[string]field.Entry `json:"paths,omitempty"`
	// KernelArgs are set for a PXE image, which has no boot menu to hold them.
	KernelArgs []string `json:"kernelArgs,omitempty"`
	// SealingKey is the ID of the key that a sealed image is signed with.
	SealingKey string `json:"sealingKey,omitempty"`
	// Erased is set on reading the disk of a node that has wiped its config.
	Erased bool `json:"-"`
	// Booted is set on reading a disk on which Ignition has run.
	Booted bool `json:"-"`
	// Altered is set on reading an image that can no longer be personalised, such as a qcow2 disk with snapshots.
	Altered bool `json:"-"`
}

// Package is an installed package.
type Package struct {
	Name    string `json:"name"`
	Version string `json:"version"`
}

// Program is a Kubernetes program, or one that comes with imgbuild, which has no Version.
type Program struct {
	Name    string `json:"name"`
	Version string `json:"version,omitempty"`
	SHA256  string `json:"sha256"`
}

// Foreign says that the image is a CoreOS ISO, of which only the Format is known.
func (i Info) Foreign() bool { return i.Version == 0 }

// ConfigState is "embedded", "none" or "erased", for the config that was read with it.
func (i Info) ConfigState(ignition []byte) string {
	switch {
	case len(ignition) > 0:
		return "embedded"
	case i.Erased:
		return "erased"
	}
	return "none"
}

func (i Info) encode(format string) ([]byte, error) {
	i.Version, i.Format = InfoVersion, format
	data, err := json.Marshal(i)
	if len(data) >= maxInfoSize {
		return nil, problem.Errorf("the image's description takes %d bytes and the limit is %d", len(data), maxInfoSize).
			WithRemedy("install fewer packages")
	}
	return append(data, '\n'), err
}

func parseInfo(data []byte) (Info, error) {
	var info Info
	err := json.Unmarshal(data, &info)
	// A later version may have changed a field's type, so the version is the better cause.
	if info.Version != InfoVersion && (err == nil || info.Version != 0) {
		return Info{}, problem.Errorf("the image's description has format version %d and this release reads version %d", info.Version, InfoVersion).
			WithRemedy("use the imgbuild release that wrote it")
	}
	if err != nil {
		return Info{}, damaged("its description is not valid JSON")
	}
	return info, nil
}
