package bootlayout

import "imgbuild/pkg/nodeconfig"

// What the initramfs of an ISO or a PXE image holds beyond that of a disk.
const (
	// LivePath holds a Live.
	LivePath = "/imgbuild-live.json"
	// HeadPath holds, with gzip, all of a disk image before its /boot, but the partition table.
	HeadPath = "/imgbuild-head.gz"
	// GRUBConfigPath holds a disk's /boot/grub/grub.cfg.
	GRUBConfigPath = "/imgbuild-grub.cfg"
)

// RootFile is the root image in a PXE image's folder.
const RootFile = "root.squashfs"

// Live describes the root image that belongs to an initramfs.
type Live struct {
	Commit string          `json:"commit"`
	Role   nodeconfig.Role `json:"role"`
	SHA256 string          `json:"sha256"`
	Size   int64           `json:"size"`
	// Unpacked is the size of its files.
	Unpacked int64 `json:"unpacked"`
	// Hollow are empty in the root image, as its medium has them anyway.
	Hollow []HollowFile `json:"hollow,omitempty"`
}

// HollowFile is a file that an installation must fill from the medium.
type HollowFile struct {
	// Paths are its names in the root image.
	Paths []string `json:"paths"`
	// From is the medium's file that starts with its content.
	From   string `json:"from"`
	Size   int64  `json:"size"`
	SHA256 string `json:"sha256"`
}

// ReceiptPath is a file on the ESP that tells one installation from all others.
func ReceiptPath(installation string) string { return "/EFI/imgbuild/" + installation }
