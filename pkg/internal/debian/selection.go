package debian

// architecture is what differs between processors, by Go's and Debian's shared name.
type architecture struct {
	kernel      string
	bootLoaders []string
	libraryDir  string
	// loader is where programs expect the dynamic loader.
	loader string
}

var architectures = map[string]architecture{
	"amd64": {
		kernel:      "linux-image-amd64",
		bootLoaders: []string{"shim-signed", "grub-efi-amd64-signed", "grub-pc-bin"},
		libraryDir:  "/usr/lib/x86_64-linux-gnu",
		loader:      "/lib64/ld-linux-x86-64.so.2",
	},
}

// essential is an apt pattern for what Debian's packages assume without saying so.
const essential = "?essential"

// toolPackages make images.
var toolPackages = []string{
	essential, "mmdebstrap", "mount", "kmod", "xz-utils", "zstd", "ostree", "squashfs-tools", "xorriso",
	"e2fsprogs", "dosfstools", "mtools", "fdisk", "grub-common", "qemu-utils",
}

// systemPackages are in every node, beside the blueprint's.
var systemPackages = []string{
	essential, "systemd", "systemd-sysv", "systemd-resolved", "systemd-timesyncd", "udev", "dbus", "kmod", "mount",
	"login", "passwd", "ca-certificates", "tzdata", "netbase", "e2fsprogs", "ostree", "ostree-boot",
	"containerd", "containernetworking-plugins", "iptables", "nftables", "conntrack", "iproute2", "ethtool",
	"procps", "less", "iputils-ping",
}

// initramfsPackages make the initramfs, or are needed only in it.
var initramfsPackages = []string{"dracut-core", "zstd", "fdisk", "gdisk", "dosfstools", "xfsprogs"}

// partPackages give files to the cluster's container images.
var partPackages = []string{"libc6", "catatonit", etcdPackage}

// controlPlanePackages give files to a control plane's OS, and are not installed.
var controlPlanePackages = []string{keepalivedPackage}

// vmwarePackages are installed in an OVA alone.
var vmwarePackages = []string{"open-vm-tools"}

// firmwarePackages give firmwarePaths to the OS. Intel's wired cards need no firmware.
var (
	firmwarePackages = []string{"firmware-realtek"}
	firmwarePaths    = []string{"usr/lib/firmware/rtl_nic", "usr/share/doc/firmware-realtek/copyright"}
)

// netbootPackages give a PXE image its boot loaders.
var netbootPackages = []string{"ipxe"}

const (
	etcdPackage       = "etcd-server"
	keepalivedPackage = "keepalived"
)
