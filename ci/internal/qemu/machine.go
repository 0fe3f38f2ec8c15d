//go:build integration

package qemu

import (
	"bytes"
	"cmp"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"testing"

	"github.com/google/uuid"

	"imgbuild/internal/osimage/cpuarch"
	"imgbuild/internal/sys/fileio"
	"imgbuild/internal/testutil/testneed"
)

// Firmware is how a guest starts.
type Firmware int

// The kinds of firmware. The two without Secure Boot differ in how they boot from the network.
const (
	BIOS Firmware = iota
	UEFI
	UEFIWithHTTPBoot
	// SecureBoot has Microsoft's keys enrolled, and enforces them.
	SecureBoot
	// SetupMode has no keys yet, and enforces those that it is given.
	SetupMode
	// SecureBootOff has Microsoft's keys, and is switched off in the firmware's settings.
	SecureBootOff
)

// The devices of a disk, beside virtio's.
const (
	NVMe = "nvme"
	SATA = "ide-hd,bus=ide.2"
	USB  = "usb-storage,removable=on"
)

// Machine is a guest's hardware. It boots from the first of the network, CDROM, Stick and Disk.
type Machine struct {
	// Arch is amd64 if it is empty. An arm64 guest needs UEFI or SecureBoot.
	Arch     string
	Firmware Firmware
	// Board, if set, has a TPM, and keeps the firmware's variables for the next guest that gets it.
	Board   *Board
	Netboot bool
	// Kernel, Initramfs and Args take the place of a boot loader.
	Kernel, Initramfs, Args string
	// CDROM and Stick are read-only. Disk is raw or qcow2, by its name.
	CDROM, Stick, Disk string
	// DiskDevice and Card are QEMU's names for others than virtio's.
	DiskDevice, Card string
	// MoreCards are further cards on the same LAN, by their devices.
	MoreCards []string
	// More are further arguments for QEMU.
	More []string
	// NoBootOrder leaves the order to the firmware.
	NoBootOrder bool
	// Others are further disks, by their devices.
	Others map[string]string
	// VMware gives it the disk controller and the network card of an OVA.
	VMware bool
	// ConfigDrive is a second CD-ROM.
	ConfigDrive string
	// FirmwareConfig is a file to offer as the Ignition config in fw_cfg.
	FirmwareConfig string
	// MAC also decides the UUID, so two guests with one MAC are the same hardware. It is random if it is empty.
	MAC, Serial string
	// Processor is QEMU's name for a newer one than the first x86-64.
	Processor string
	// VLAN puts it on a port that passes only frames with this tag.
	VLAN            int
	CPUs, MemoryMiB int
}

// DiskSerial is the serial number of every guest's Disk.
const DiskSerial = "SYSTEM-1"

func (m Machine) args(t testing.TB, dir string) []string {
	args := []string{
		"-nodefaults", "-display", "none", "-monitor", "stdio", "-accel", "tcg,thread=multi", "-smp", strconv.Itoa(cmp.Or(m.CPUs, 2)),
		"-m", strconv.Itoa(cmp.Or(m.MemoryMiB, 1536)),
		"-uuid", uuid.NewSHA1(uuid.NameSpaceOID, []byte(m.MAC)).String(), "-smbios", "type=1,manufacturer=" +
			Vendor + ",product=" + Model + ",serial=" + escape(m.Serial),
		"-device", "qemu-xhci", "-device", "virtio-rng-pci",
	}
	if m.Arch == cpuarch.ARM64 {
		args = append(args, "-machine", "virt,gic-version=max", "-cpu", "cortex-a72")
	} else {
		args = append(args, "-machine", "q35,smm=on", "-vga", "std", "-cpu", cmp.Or(m.Processor, "qemu64"))
	}
	if m.VMware {
		m.Card, m.DiskDevice, args = "vmxnet3", "scsi-hd", append(args, "-device", "pvscsi")
	}
	card := cmp.Or(m.Card, "virtio-net-pci") + ",netdev=lan,mac=" + m.MAC
	if m.Netboot {
		card += ",bootindex=0"
	}
	// UEFI has a network stack of its own, and QEMU's ROM would put iPXE in its place.
	if !m.Netboot || m.Firmware != BIOS {
		card += ",romfile="
	}
	args = append(args, "-device", card)
	type drive struct{ file, device, options string }
	drives := []drive{
		{m.CDROM, "ide-cd,bus=ide.0", "readonly=on"},
		{m.Stick, USB, "readonly=on"},
		{m.Disk, cmp.Or(m.DiskDevice, "virtio-blk-pci") + ",serial=" + DiskSerial, "cache=unsafe"},
		{m.ConfigDrive, "ide-cd,bus=ide.1", "readonly=on"},
	}
	for device, file := range m.Others {
		drives = append(drives, drive{file, device, "cache=unsafe"})
	}
	for index, d := range drives {
		if id := fmt.Sprint("drive", index); d.file != "" {
			device := d.device + ",drive=" + id
			if !m.NoBootOrder {
				device += fmt.Sprint(",bootindex=", index+1)
			}
			args = append(args, "-drive", driveSpec(id, d.file)+","+d.options, "-device", device)
		}
	}
	if m.FirmwareConfig != "" {
		args = append(args, "-fw_cfg", "name=opt/com.coreos/config,file="+escape(m.FirmwareConfig))
	}
	if m.Kernel != "" {
		args = append(args, "-kernel", m.Kernel, "-initrd", m.Initramfs, "-append", m.Args)
	}
	if m.Board != nil {
		dir = m.Board.dir
		args = append(args, "-chardev", "socket,id=tpm,path="+m.Board.socket(), "-tpmdev", "emulator,id=tpm,chardev=tpm", "-device", "tpm-tis,tpmdev=tpm",
			"-device", "usb-kbd")
	}
	return slices.Concat(args, m.Firmware.args(t, dir, m.Arch), m.More)
}

func (f Firmware) args(t testing.TB, dir, arch string) (args []string) {
	t.Helper()
	code, variables := "/usr/share/OVMF/OVMF_CODE_4M.fd", "/usr/share/OVMF/OVMF_VARS_4M.fd"
	switch f {
	case BIOS:
		return nil
	case SecureBoot, SecureBootOff:
		code, variables = "/usr/share/OVMF/OVMF_CODE_4M.secboot.fd", "/usr/share/OVMF/OVMF_VARS_4M.ms.fd"
		args = []string{"-global", "driver=cfi.pflash01,property=secure,value=on"}
	case SetupMode:
		code, args = "/usr/share/OVMF/OVMF_CODE_4M.secboot.fd", []string{"-global", "driver=cfi.pflash01,property=secure,value=on"}
	case UEFIWithHTTPBoot:
		args = []string{"-fw_cfg", "name=opt/org.tianocore/IPv4PXESupport,string=n", "-fw_cfg", "name=opt/org.tianocore/IPv6PXESupport,string=n"}
	}
	if arch == cpuarch.ARM64 {
		code, variables, args = "/usr/share/AAVMF/AAVMF_CODE.fd", "/usr/share/AAVMF/AAVMF_VARS.fd", nil
		if f == SecureBoot {
			variables = "/usr/share/AAVMF/AAVMF_VARS.ms.fd"
		}
	}
	blank, err := os.ReadFile(variables)
	if err != nil {
		testneed.Missing(t, "the package ovmf or qemu-efi-aarch64 is not installed: %v", err)
	}
	if f == SecureBootOff {
		name := strings.Join(strings.Split("SecureBootEnable\x00", ""), "\x00") + "\x00" // UTF-16
		blank = bytes.ReplaceAll(blank, []byte(name+"\x01"), []byte(name+"\x00"))
	}
	own := filepath.Join(dir, fmt.Sprintf("variables-%d.fd", f))
	if !fileio.Exists(own) {
		testneed.Must(t, os.WriteFile(own, blank, 0o600))
	}
	return append(args, "-drive", "if=pflash,format=raw,readonly=on,file="+code, "-drive", "if=pflash,format=raw,file="+escape(own))
}

func driveSpec(id, file string) string {
	format := "raw"
	if filepath.Ext(file) == ".qcow2" {
		format = "qcow2"
	}
	return fmt.Sprintf("if=none,id=%s,format=%s,file=%s", id, format, escape(file))
}

func escape(value string) string { return strings.ReplaceAll(value, ",", ",,") }
