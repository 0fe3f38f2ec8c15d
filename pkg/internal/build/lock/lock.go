// Package lock records the exact inputs of a build. It never holds a mirror's address.
package lock

import (
	"slices"
	"strings"
	"time"
)

// Version is the format version of a lock file. Version 1 always has the digests of Kubernetes, and Debian's etcd and containerd.
const Version = 2

// BundledKubernetes is the source of the programs that come with imgbuild.
const BundledKubernetes = "imgbuild"

// Lock pins all that a build takes from outside. It serves both roles, on one architecture.
type Lock struct {
	Version int `json:"version"`
	// Request is a checksum of what was asked for, which tells when a lock is stale.
	Request string `json:"request"`
	Distro  string `json:"distro"`
	Arch    string `json:"arch"`
	// Created is the date of the package index. Every timestamp in the image is this one.
	Created    time.Time   `json:"created"`
	Debian     Debian      `json:"debian,omitzero"`
	RPM        RPM         `json:"rpm,omitzero"`
	Kubernetes Kubernetes  `json:"kubernetes"`
	Containers []Container `json:"containers,omitempty"`
	// Others are the locks of further architectures in the same file.
	Others []Lock `json:"others,omitempty"`
}

// Sections returns the lock of each architecture, without the others, in the order of their names.
func (l Lock) Sections() []Lock {
	own := l
	own.Others = nil
	sections := slices.DeleteFunc(append([]Lock{own}, l.Others...), func(section Lock) bool { return section.Arch == "" })
	return slices.SortedFunc(slices.Values(sections), func(a, b Lock) int { return strings.Compare(a.Arch, b.Arch) })
}

// For returns the lock of an architecture, with the rest among its Others. If there is none, it has only those.
func (l Lock) For(arch string) (section Lock, found bool) {
	var others []Lock
	for _, candidate := range l.Sections() {
		if candidate.Arch == arch {
			section, found = candidate, true
		} else {
			others = append(others, candidate)
		}
	}
	section.Others = others
	return section, found
}

// Debian holds the packages of the Debian base, by where they go. For an RPM base it has only Parts.
type Debian struct {
	// Tools make the images, and are no part of them.
	Tools []Package `json:"tools,omitempty"`
	// CrossTools take their place on a host of the other architecture, and have an emulator.
	CrossTools []Package `json:"crossTools,omitempty"`
	// System is installed in the OS.
	System []Package `json:"system,omitempty"`
	// Kernel is unpacked into the OS.
	Kernel []Package `json:"kernel,omitempty"`
	// Firmware gives the OS the files that its network drivers load.
	Firmware []Package `json:"firmware,omitempty"`
	// Initramfs is what the initramfs is made with, beyond System.
	Initramfs []Package `json:"initramfs,omitempty"`
	// Parts give single files to container images and to the OS.
	Parts []Package `json:"parts"`
	// ControlPlane gives single files to that role's OS. It holds what they need beyond System.
	ControlPlane []Package `json:"controlPlane,omitempty"`
	// VMware is only in locks of earlier releases, which installed it in an OVA alone. It counts as part of System.
	VMware []Package `json:"vmware,omitempty"`
	// Netboot gives a PXE image its boot loaders.
	Netboot []Package `json:"netboot,omitempty"`
	// Sealed is unpacked into a sealed OS and its initramfs. It holds what they need beyond System.
	Sealed []Package `json:"sealed,omitempty"`
	// Signing signs a sealed image. It holds what that needs beyond Tools.
	Signing []Package `json:"signing,omitempty"`
	// Boards give a single-board computer the firmware that it reads from its disk.
	Boards []Package `json:"boards,omitempty"`
}

// All returns the packages of every set of the lock's own architecture. One that is in several comes several times.
func (d Debian) All() []Package {
	return slices.Concat(d.Tools, d.System, d.Kernel, d.Firmware, d.Initramfs, d.Parts, d.ControlPlane, d.VMware, d.Netboot, d.Sealed, d.Signing, d.Boards)
}

// Downloads returns All and the CrossTools.
func (d Debian) Downloads() []Package { return slices.Concat(d.All(), d.CrossTools) }

// Package is one package file.
type Package struct {
	Name    string `json:"name"`
	Version string `json:"version"`
	Arch    string `json:"arch"`
	SHA256  string `json:"sha256"`
	Size    int64  `json:"size"`
}

// Kubernetes pins the Kubernetes programs.
type Kubernetes struct {
	Version string `json:"version"`
	// Source is "upstream", "conda-forge", "directory", or BundledKubernetes, which has no Programs.
	Source   string    `json:"source"`
	Programs []Program `json:"programs"`
}

// Program is one executable.
type Program struct {
	Name   string `json:"name"`
	SHA256 string `json:"sha256"`
}

// Container pins a container image of the blueprint.
type Container struct {
	// Name is the reference that pods use.
	Name string `json:"name"`
	// Digest is the digest of the manifest.
	Digest string `json:"digest"`
	// Index is the digest of the list of platforms that the manifest was chosen from.
	Index string `json:"index,omitempty"`
	// Tag is the tag that the blueprint gives beside a digest.
	Tag string `json:"tag,omitempty"`
}
