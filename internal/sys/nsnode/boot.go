package nsnode

import (
	"embed"
	"encoding/json"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"os/exec"
	"path/filepath"

	"github.com/pelletier/go-toml/v2"
	"golang.org/x/sys/unix"

	"imgbuild/internal/osimage/bootlayout"
	"imgbuild/internal/osimage/containerdconf"
	"imgbuild/internal/osimage/localtime"
)

// bootVariable makes this program stand in for a node's initramfs. It holds a Machine.
const bootVariable = "IMGBUILD_NSNODE_BOOT"

// The entries of a node's directory.
const (
	upperDir     = "upper" // changes to the root tree
	varDir       = "var"
	ignitionFile = "config.ign" // there until a boot has applied it
	consoleFile  = "console.log"
)

// differences holds what a namespace needs and a machine does not, laid out like the root.
//
//go:embed files
var differences embed.FS

// maskedUnits act on the kernel, the clock or the console, which are the host's. The
// read-only /sys and /proc/sys and the dropped capabilities stop them a second time.
var maskedUnits = []string{
	"systemd-udevd.service", "systemd-udev-trigger.service", "systemd-udevd-control.socket", "systemd-udevd-kernel.socket",
	"systemd-timesyncd.service", "systemd-sysctl.service", "systemd-modules-load.service", "modprobe@.service",
	"systemd-binfmt.service", "proc-sys-fs-binfmt_misc.automount", "systemd-random-seed.service", "systemd-pstore.service",
	"systemd-remount-fs.service", "systemd-journald-audit.socket", "getty.target", "console-getty.service", "fstrim.timer",
	"dev-hugepages.mount", "sys-kernel-config.mount", "sys-kernel-debug.mount", "sys-kernel-tracing.mount",
	"sys-fs-fuse-connections.mount", "apparmor.service", "open-vm-tools.service", "vgauth.service",
}

var droppedCapabilities = []uintptr{
	unix.CAP_SYS_TIME, unix.CAP_SYS_MODULE, unix.CAP_SYS_RAWIO, unix.CAP_SYSLOG, unix.CAP_WAKE_ALARM,
	unix.CAP_AUDIT_CONTROL, unix.CAP_AUDIT_READ, unix.CAP_MAC_ADMIN,
}

// init runs on the main thread, so the death signal and the capabilities survive the exec.
func init() {
	if text := os.Getenv(bootVariable); text != "" && os.Getpid() == 1 {
		fmt.Fprintln(os.Stderr, "cannot boot:", boot(text))
		os.Exit(1)
	}
}

// boot becomes systemd, or returns an error.
func boot(text string) error {
	var spec Machine
	if err := json.Unmarshal([]byte(text), &spec); err != nil {
		return err
	}
	unix.Umask(0o022)
	disk, err := os.OpenRoot(spec.Dir)
	if err != nil {
		return err
	}
	if err := enterRoot(spec); err != nil {
		return err
	}
	for _, capability := range droppedCapabilities {
		if err := unix.Prctl(unix.PR_CAPBSET_DROP, capability, 0, 0, 0); err != nil {
			return err
		}
	}
	if err := unix.Sethostname([]byte("localhost")); err != nil {
		return err
	}
	if config, err := disk.ReadFile(ignitionFile); err == nil {
		if err := localtime.WithoutDefault("/", func() error { return runIgnition(config) }); err != nil {
			return err
		}
		if err := installDifferences(spec.Masked); err != nil {
			return err
		}
		if err := disk.Remove(ignitionFile); err != nil {
			return err
		}
	}
	return unix.Exec("/usr/lib/systemd/systemd", []string{"systemd"}, []string{"container=imgbuild"})
}

// runIgnition does what the initramfs does on a first boot, but for the stages that need a disk.
func runIgnition(config []byte) error {
	const configPath = "/run/config.ign"
	if len(config) == 0 {
		return nil
	}
	if err := os.WriteFile(configPath, config, 0o600); err != nil {
		return err
	}
	for _, args := range [][]string{
		{"/usr/bin/systemd-tmpfiles", "--create", "--boot", "--prefix=/var"},
		{bootlayout.IgnitionInOS, "--platform=file", "--root=/", "--log-to-stdout", "--stage=fetch-offline"},
		{bootlayout.IgnitionInOS, "--platform=file", "--root=/", "--log-to-stdout", "--stage=files"},
		{"/usr/bin/systemctl", "--root=/", "preset-all"},
	} {
		command := exec.Command(args[0], args[1:]...)
		command.Env = []string{"PATH=" + Path, "IGNITION_CONFIG_FILE=" + configPath}
		if output, err := command.CombinedOutput(); err != nil {
			return fmt.Errorf("%s: %w\n%s", command, err, output)
		}
	}
	return errors.Join(os.Remove(configPath), os.Remove("/run/ignition.json"))
}

func installDifferences(masked []string) error {
	files, err := fs.Sub(differences, "files")
	if err != nil {
		return err
	}
	if err := os.CopyFS("/", files); err != nil {
		return err
	}
	for _, unit := range append(masked, maskedUnits...) {
		path := filepath.Join("/etc/systemd/system", unit)
		if err := errors.Join(os.RemoveAll(path), os.Symlink("/dev/null", path)); err != nil {
			return err
		}
	}

	return errors.Join(os.Chmod(runcWrapper, 0o755), adaptContainerd())
}

// runcWrapper is among the differences, and comes before the real runc in PATH.
const runcWrapper = "/usr/local/sbin/runc"

// adaptContainerd edits the main file, which the containerd of every image reads.
func adaptContainerd() error {
	const adapted = `
[plugins."io.containerd.grpc.v1.cri"]
disable_apparmor = true
restrict_oom_score_adj = true
containerd.runtimes.runc.options.SystemdCgroup = false
`
	text, err := os.ReadFile(containerdconf.Path)
	if err != nil {
		return err
	}
	config, configErr := containerdconf.Parse(text)
	over, overErr := containerdconf.Parse([]byte(adapted))
	if err := errors.Join(configErr, overErr); err != nil {
		return err
	}
	config.Merge(over)
	if text, err = toml.Marshal(config); err != nil {
		return err
	}
	return os.WriteFile(containerdconf.Path, text, 0o644)
}
