package nsnode

import (
	"fmt"
	"os"
	"path/filepath"

	"github.com/google/uuid"
	"golang.org/x/sys/unix"
)

// kubeletSysctls are the host-wide settings that the kubelet insists on writing.
var kubeletSysctls = []string{
	"vm/overcommit_memory", "vm/panic_on_oom", "kernel/panic", "kernel/panic_on_oops",
	"kernel/keys/root_maxkeys", "kernel/keys/root_maxbytes",
}

var devices = map[string]uint64{
	"null": unix.Mkdev(1, 3), "zero": unix.Mkdev(1, 5), "full": unix.Mkdev(1, 7),
	"random": unix.Mkdev(1, 8), "urandom": unix.Mkdev(1, 9), "tty": unix.Mkdev(5, 0),
	// This is the null device too: the real one is the host's.
	"kmsg": unix.Mkdev(1, 3),
}

// mounter builds a root. After its first error it does nothing.
type mounter struct {
	root string
	err  error
}

// enterRoot mounts a node's file systems and makes them the root. All of it happens in the
// node's own mount namespace, so nothing is left to unmount.
func enterRoot(spec Machine) error {
	m := &mounter{root: "/"}
	m.mount("", "/", "", unix.MS_REC|unix.MS_PRIVATE, "")
	m.root = spec.Dir
	for _, dir := range []string{"sysroot", "root", "work", upperDir, varDir} {
		m.mkdir(dir)
	}
	m.mount(spec.Device, "sysroot", "squashfs", unix.MS_RDONLY, "")
	m.do(func() error { return os.Chdir(spec.Dir) }) // a comma in the path would split the options
	trees, _ := filepath.Glob("sysroot/ostree/deploy/imgbuild/deploy/*.0")
	if m.err != nil || len(trees) != 1 {
		return fmt.Errorf("found the deployments %q: %w", trees, m.err)
	}
	m.mount("overlay", "root", "overlay", 0, "lowerdir="+trees[0]+",upperdir="+upperDir+",workdir=work")

	m.root = filepath.Join(spec.Dir, "root")
	m.bind(m.path("usr"), "usr", unix.MS_RDONLY)
	m.bind(filepath.Join(spec.Dir, varDir), "var", 0) // containerd's overlays cannot sit on another
	m.mount("tmpfs", "run", "tmpfs", unix.MS_NOSUID|unix.MS_NODEV, "mode=755")
	m.mountDev()
	m.write("dev/console", "")
	m.bind(ConsolePath(spec.Dir), "dev/console", 0)
	m.mountProc(spec.KernelArguments)
	m.mountSys(spec.Hardware)

	m.do(func() error { return os.Chdir(m.root) })
	m.do(func() error { return unix.PivotRoot(".", ".") })
	m.do(func() error { return unix.Unmount(".", unix.MNT_DETACH) })
	m.do(func() error { return os.Chdir("/") })
	m.root = "/"
	m.mount("", "/", "", unix.MS_REC|unix.MS_SHARED, "")
	return m.err
}

func (m *mounter) mountDev() {
	m.mount("tmpfs", "dev", "tmpfs", unix.MS_NOSUID, "mode=755")
	for name, number := range devices {
		path := m.path("dev/" + name)
		m.do(func() error { return unix.Mknod(path, unix.S_IFCHR, int(number)) })
		m.do(func() error { return os.Chmod(path, 0o666) })
	}
	m.mkdir("dev/pts")
	m.mount("devpts", "dev/pts", "devpts", unix.MS_NOSUID|unix.MS_NOEXEC, "newinstance,ptmxmode=0666,mode=620,gid=5")
	m.do(func() error { return os.Symlink("pts/ptmx", m.path("dev/ptmx")) })
}

func (m *mounter) mountProc(kernelArguments string) {
	m.mount("proc", "proc", "proc", 0, "")
	m.bind(m.path("proc/sys"), "proc/sys", unix.MS_RDONLY)
	m.bind(m.path("proc/sys/net"), "proc/sys/net", 0) // these belong to the network namespace
	for _, name := range kubeletSysctls {
		m.cover("proc/sys/"+name, "0\n")
	}
	m.cover("proc/sys/kernel/random/boot_id", uuid.NewString()+"\n")
	m.cover("proc/cmdline", kernelArguments+"\n")
}

// mountSys shows the node its own network interfaces and identity, and none of the host's disks.
func (m *mounter) mountSys(identity Hardware) {
	const interfaces = "run/nsnode/net"
	m.mount("sysfs", "sys", "sysfs", 0, "")
	m.mkdir(interfaces)
	m.bind(m.path("sys/class/net"), interfaces, unix.MS_RDONLY)
	m.mount("", "sys", "", unix.MS_BIND|unix.MS_REMOUNT|unix.MS_RDONLY, "")
	for _, dir := range []string{"sys/class", "sys/block", "sys/dev/block", "sys/firmware"} {
		m.mount("tmpfs", dir, "tmpfs", 0, "mode=755")
	}
	m.mkdir("sys/class/block")
	m.mkdir("sys/class/net")
	m.bind(m.path(interfaces), "sys/class/net", unix.MS_RDONLY)
	for name, value := range identity.DMI {
		m.write("sys/class/dmi/id/"+name, value+"\n")
	}
	m.mount("cgroup2", "sys/fs/cgroup", "cgroup2", 0, "")
}

// cover hides a file of the kernel behind a plain one.
func (m *mounter) cover(target, content string) {
	plain := filepath.Join("run/nsnode", target)
	m.write(plain, content)
	m.bind(m.path(plain), target, 0)
}

func (m *mounter) bind(source, target string, flags uintptr) {
	m.mount(source, target, "", unix.MS_BIND, "")
	m.mount("", target, "", unix.MS_BIND|unix.MS_REMOUNT|flags, "")
}

func (m *mounter) mount(source, target, fsType string, flags uintptr, options string) {
	m.do(func() error {
		if err := unix.Mount(source, m.path(target), fsType, flags, options); err != nil {
			return fmt.Errorf("mount %q on %s: %w", source, m.path(target), err)
		}
		return nil
	})
}

func (m *mounter) write(name, content string) {
	m.mkdir(filepath.Dir(name))
	m.do(func() error { return os.WriteFile(m.path(name), []byte(content), 0o644) })
}

func (m *mounter) mkdir(name string) {
	m.do(func() error { return os.MkdirAll(m.path(name), 0o755) })
}

func (m *mounter) path(name string) string { return filepath.Join(m.root, name) }

func (m *mounter) do(step func() error) {
	if m.err == nil {
		m.err = step()
	}
}
