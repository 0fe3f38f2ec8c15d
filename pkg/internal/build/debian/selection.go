package debian

import (
	"slices"
	"strings"

	"imgbuild/internal/osimage/cpuarch"
	"imgbuild/pkg/internal/build/lock"
)

// architecture is what differs between processors, by Go's and Debian's shared name.
type architecture struct {
	kernel      string
	bootLoaders []string
	// microcode goes into the initramfs, where the kernel looks for it first.
	microcode []string
	boards    []string
	// sealable holds where sealed images have been made to work.
	sealable   bool
	libraryDir string
	// loader is where programs expect the dynamic loader.
	loader string
}

var architectures = map[string]architecture{
	cpuarch.AMD64: {
		kernel:      "linux-image-amd64",
		bootLoaders: []string{"shim-signed", "shim-helpers-amd64-signed", "grub-efi-amd64-signed", "grub-pc-bin"},
		microcode:   []string{"intel-microcode", "amd64-microcode"},
		sealable:    true,
		libraryDir:  "/usr/lib/x86_64-linux-gnu",
		loader:      "/lib64/ld-linux-x86-64.so.2",
	},
	cpuarch.ARM64: {
		kernel:      "linux-image-arm64",
		bootLoaders: []string{"shim-signed", "shim-helpers-arm64-signed", "grub-efi-arm64-signed"},
		boards:      []string{"raspi-firmware", "u-boot-rpi"},
		libraryDir:  "/usr/lib/aarch64-linux-gnu",
		loader:      "/lib/ld-linux-aarch64.so.1",
	},
}

// essential is an apt pattern for what Debian's packages assume without saying so.
const essential = "?essential"

// toolPackages make images.
var toolPackages = []string{
	essential, "mmdebstrap", "mount", "kmod", "xz-utils", "zstd", "ostree", "squashfs-tools", "xorriso",
	"e2fsprogs", "dosfstools", "mtools", "fdisk", "grub-common", "qemu-utils",
}

// emulatorPackage lets the tools run the programs of another architecture. It is linked statically.
const emulatorPackage = "qemu-user"

// systemPackages are in every node, beside the blueprint's.
var systemPackages = []string{
	essential, "systemd", "systemd-sysv", "systemd-resolved", "udev", "dbus", "kmod", "mount",
	"login", "passwd", "ca-certificates", "tzdata", "netbase", "e2fsprogs", "ostree", "ostree-boot",
	"libseccomp2", "iptables", "nftables", "conntrack", "iproute2", "ethtool",
	"procps", "less", "iputils-ping", "apparmor", "linux-sysctl-defaults", "tzdata-legacy",
	// It starts only on VMware. It is in every format, so that one release serves the nodes of an OVA too.
	"open-vm-tools",
}

// optionalPackages are those that a frozen lock may lack, with what its nodes then go without.
var optionalPackages = map[string]string{
	"apparmor":                  "AppArmor for pods",
	"linux-sysctl-defaults":     "Debian's sysctl defaults",
	"tzdata-legacy":             "time zones such as US/Eastern",
	"open-vm-tools":             "VMware's tools",
	"shim-helpers-amd64-signed": "MokManager",
	"intel-microcode":           "Intel's microcode",
	"amd64-microcode":           "AMD's microcode",
	"firmware-intel-misc":       "firmware for Intel's E810",
	"firmware-bnx2":             "firmware for NetXtreme II cards",
	"firmware-bnx2x":            "firmware for NetXtreme II cards of 10 Gbit/s",
	"firmware-qlogic":           "firmware for FastLinQ cards",
}

// basePackages returns systemPackages, and a time daemon unless chrony is among the wanted, each NAME=VERSION.
func basePackages(wanted []string) []string {
	if slices.ContainsFunc(wanted, func(request string) bool { return strings.HasPrefix(request, "chrony=") }) {
		return slices.Clone(systemPackages)
	}
	return append(slices.Clone(systemPackages), "systemd-timesyncd")
}

// initramfsPackages make the initramfs, or are needed only in it.
var initramfsPackages = []string{"dracut-core", "zstd", "fdisk", "gdisk", "dosfstools", "xfsprogs"}

// partPackages give files to the cluster's container images.
var partPackages = []string{"libc6", "catatonit"}

// controlPlanePackages give files to a control plane's OS, and are not installed.
var controlPlanePackages = []string{keepalivedPackage}

// firmwarePackages give the OS the files that its wired network drivers load.
var firmwarePackages = []string{"firmware-realtek", "firmware-intel-misc", "firmware-bnx2", "firmware-bnx2x", "firmware-qlogic"}

// netbootPackages give a PXE image its boot loaders.
var netbootPackages = []string{"ipxe"}

// tpmLibraries are loaded by systemd when it needs them, so no package depends on them.
var tpmLibraries = []string{"libtss2-esys-3.0.2-0t64", "libtss2-mu-4.0.1-0t64", "libtss2-rc0t64", "libtss2-tcti-device0t64"}

// sealedPackages unlock disks, and repair the ESP.
var sealedPackages = append([]string{"cryptsetup-bin", "systemd-cryptsetup", "dmsetup", "dosfstools"}, tpmLibraries...)

// signingPackages make and sign a boot image. The first of them gives a sealed medium its boot loader.
var signingPackages = append([]string{"systemd-boot-efi", "systemd-ukify", "systemd", "sbsigntool", "efitools"}, tpmLibraries...)

const keepalivedPackage = "keepalived"

// BootLoaders returns the lock's tool packages whose files go onto media.
func BootLoaders(pinned lock.Lock) []lock.Package {
	return slices.DeleteFunc(slices.Clone(pinned.Debian.Tools), func(pkg lock.Package) bool {
		return !slices.Contains(architectures[pinned.Arch].bootLoaders, pkg.Name)
	})
}

// SealedBootLoader returns the package whose files go onto a sealed medium.
func SealedBootLoader(pinned lock.Lock) []lock.Package {
	return slices.DeleteFunc(slices.Clone(pinned.Debian.Signing), func(pkg lock.Package) bool { return pkg.Name != signingPackages[0] })
}

// WithoutReplaced leaves out the packages whose programs imgbuild brings itself. An earlier lock pins them, and a
// blueprint's package may depend on one. Such a package is installed, and dpkg.cfg keeps its programs out.
func WithoutReplaced(pinned lock.Debian) lock.Debian {
	without := func(packages []lock.Package, names ...string) []lock.Package {
		return slices.DeleteFunc(slices.Clone(packages), func(pkg lock.Package) bool { return slices.Contains(names, pkg.Name) })
	}
	pinned.System = without(pinned.System, "containerd", "runc", "containernetworking-plugins")
	pinned.Parts = without(pinned.Parts, "containerd", "etcd-server")
	return pinned
}
