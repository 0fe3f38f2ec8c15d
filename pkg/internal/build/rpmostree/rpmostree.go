// Package rpmostree composes the Fedora and CentOS Stream bases, through osbuild. It is the one
// package that imports osbuild's library, which needs the build tag containers_image_openpgp.
package rpmostree

import (
	"slices"

	"imgbuild/internal/osimage/distro"
	"imgbuild/pkg/blueprint"
	"imgbuild/pkg/internal/build/lock"
	"imgbuild/pkg/internal/image"
)

// Formats are the image formats that this base can give.
var Formats = []string{image.ISO, image.Raw, image.QCOW2, image.OSTree}

// Base is what differs between the distributions.
type Base struct {
	// The library's names for its image types.
	commit, disk, installer string
}

// Bases are by name.
var Bases = map[string]Base{
	distro.Fedora:   {commit: "iot-commit", disk: "iot-raw-xz", installer: "iot-simplified-installer"},
	distro.Fedora43: {commit: "iot-commit", disk: "iot-raw-xz", installer: "iot-simplified-installer"},
	distro.CentOS:   {commit: "edge-commit", disk: "edge-raw-image", installer: "edge-simplified-installer"},
}

// Requires names the distribution's packages that the payload counts on. Both roles have all, so that one lock
// serves both. runc and the CNI plugins are among them because the distribution's own tools bring those anyway.
func Requires() []string {
	return []string{"ca-certificates", "conntrack-tools", "container-selinux", "containernetworking-plugins", "ethtool", "iproute",
		"iptables-nft", "keepalived", "nftables", "runc", "systemd-resolved"}
}

// Request is one manifest.
type Request struct {
	Blueprint *blueprint.Blueprint
	Format    string
	// Ref names the commit.
	Ref  string
	Lock lock.RPM
	// Own are imgbuild's RPMs, in the repository at OwnURL.
	Own    []lock.RPMPackage
	OwnURL string
	System System
	// Ignition goes into a disk or an ISO.
	Ignition []byte
	// Device is the disk that an ISO installs to.
	Device string
	// Wipe lets it erase data there.
	Wipe bool
}

// Manifest is osbuild's input, and what to ask of it.
type Manifest struct {
	JSON []byte
	// Export is the pipeline whose File is the result.
	Export, File string
	// Secret is the checksum of the source that holds the Ignition config, if there is one.
	Secret string
}

// The library's names for its pipelines.
const (
	buildPipeline      = "build"
	osPipeline         = "os"
	commitPipeline     = "ostree-commit"
	deploymentPipeline = "ostree-deployment"
	diskPipeline       = "image"
	installerPipeline  = "coi-tree"
)

// OwnRepository is the ID of the one with imgbuild's RPMs.
const OwnRepository = "imgbuild-payload"

// Installed returns the packages of the OS, without those that only build or install it.
func Installed(pinned lock.RPM) []lock.RPMPackage {
	return slices.Concat(pinned.Trees[osPipeline].Transactions...)
}
