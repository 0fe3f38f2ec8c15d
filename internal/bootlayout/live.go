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
}

// ReceiptPath is a file on the ESP that tells one installation from all others.
func ReceiptPath(installation string) string { return "/EFI/imgbuild/" + installation }
