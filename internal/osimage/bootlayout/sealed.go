package bootlayout

import (
	"imgbuild/internal/api/sealing"
	"imgbuild/internal/osimage/configarea"
	"imgbuild/internal/osimage/uki"
)

// SealedPath holds a Sealed, in the initramfs of a signed boot image and in no other.
const SealedPath = "/imgbuild-sealed.json"

// Sealed is what the last stage of a build signs along with the OS's kernel and initramfs.
type Sealed struct {
	Trust  sealing.Trust `json:"trust"`
	Commit string        `json:"commit"`
	// PK, KEK and DB are the signed updates of those firmware variables.
	PK  []byte `json:"pk"`
	KEK []byte `json:"kek"`
	DB  []byte `json:"db"`
	// Loader and Installed are what an installer puts on the ESP.
	Loader    []byte      `json:"loader,omitempty"`
	Installed uki.Outline `json:"installed,omitzero"`
}

const (
	// SeedPath is the root image on the ESP of a sealed disk that has not booted.
	SeedPath = "/EFI/imgbuild/root.squashfs"
	// NetbootArg has the initramfs ask the network what has booted it. A signed image takes no arguments from iPXE.
	NetbootArg = "imgbuild.netboot"
	// SealedLabel is the label of a sealed root's LUKS header. Its subsystem is the role.
	SealedLabel = "imgbuild-root"
	// ISOConfigPath and PXEConfigFile are the config archives of those media.
	ISOConfigPath = "/images/ignition.img"
	PXEConfigFile = "config.img"

	// sealedESPSize holds two signed images of 100 MiB, and what a power cut may leave of a third.
	sealedESPSize = 320 * Mebibyte
)

// ForSealedImage lays out a sealed disk that has not booted. Its first boot fills the root from the seed, and then
// removes the seed and the partitions 1 and 3.
func ForSealedImage(used, seed int64) Disk {
	return place(map[int]Partition{
		BIOSPartition:   biosPartition,
		ESPPartition:    espPartition((seed/Mebibyte+1)*Mebibyte + sealedESPSize),
		ConfigPartition: {Name: ConfigPartitionName, kind: linuxData, Size: configarea.PartitionSize},
		RootPartition:   rootPartition(used),
	})
}

// ForSealedSystem lays out a disk that a sealed installer writes.
func ForSealedSystem(used int64) Disk {
	return place(map[int]Partition{ESPPartition: espPartition(sealedESPSize), RootPartition: rootPartition(used)})
}
