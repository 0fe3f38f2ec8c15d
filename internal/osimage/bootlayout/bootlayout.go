// Package bootlayout names what the builder puts on a medium and the initramfs looks for.
package bootlayout

// The partitions of a disk image, by number. The root is last so that it can grow.
const (
	BIOSPartition = iota + 1
	ESPPartition
	ConfigPartition
	BootPartition
	RootPartition
)

// StateRoot is ostree's name for the deployments and the /var that they share.
const StateRoot = "imgbuild"

// FirstBootFlag is the file in /boot that makes GRUB ask for Ignition.
const FirstBootFlag = "ignition.firstboot"

// Ignition is large and runs once, so an initramfs takes it from the OS. Only a PXE image's has its own copy.
const (
	IgnitionInOS        = "/usr/lib/imgbuild/ignition"
	IgnitionInInitramfs = "/ignition"
)

// ESPPath links to the ESP of the disk that was booted.
const ESPPath = "/run/imgbuild/disk/esp"

// Kernel arguments that a boot loader adds.
const (
	// BootArg gives the filesystem UUID of /boot on the disk that GRUB came from.
	BootArg = "imgbuild.boot"
	// LiveArg gives the path of the root image on a live medium.
	LiveArg = "imgbuild.live"
	// FromArg gives the URL of a PXE image's folder, or of any file in it.
	FromArg = "imgbuild.from"
	// ServerArg gives the URL of 'imgbuild serve', which says what the machine is to do.
	ServerArg = "imgbuild.server"
	// FirstBootArg has no value.
	FirstBootArg = "ignition.firstboot"
	// TrialArg says that this boot has used up one of a new deployment's tries.
	TrialArg = "imgbuild.trial"
)

// CNIDigests has the SHA-256 of each of the OS's CNI programs, by name, as JSON. A slow
// machine would take seconds over them at each boot.
const CNIDigests = "/usr/lib/imgbuild/cni-digests.json"

// FirstDeployment returns where an image has the OS of its commit, from the top of the root file system.
func FirstDeployment(commit string) string {
	return "/ostree/deploy/" + StateRoot + "/deploy/" + commit + ".0"
}
