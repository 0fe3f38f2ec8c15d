package sandbox

import (
	"errors"
	"fmt"
	"os"
	"path/filepath"

	"golang.org/x/sys/unix"
)

var devices = []string{"null", "zero", "full", "random", "urandom", "tty"}

var links = map[string]string{
	"bin": "usr/bin", "sbin": "usr/sbin", "lib": "usr/lib", "lib64": "usr/lib64",
	"dev/fd": "/proc/self/fd", "dev/stdin": "fd/0", "dev/stdout": "fd/1", "dev/stderr": "fd/2",
}

// enter replaces this process's root with one in memory that holds only mounts.
func enter(mounts Mounts) error {
	if err := unix.Mount("", "/", "", unix.MS_REC|unix.MS_PRIVATE, ""); err != nil {
		return fmt.Errorf("mount: %w", err)
	}
	// Every host has /sys, and no input lies below it.
	const root = "/sys"
	if err := unix.Mount("tmpfs", root, "tmpfs", 0, "mode=0755,size=90%,nr_inodes=0"); err != nil {
		return fmt.Errorf("mount tmpfs: %w", err)
	}
	for _, dir := range []string{"tmp", "var/tmp", "run", "sys", "proc", "dev/shm", "dev/pts", WorkDir} {
		if err := os.MkdirAll(filepath.Join(root, dir), 0o755); err != nil {
			return err
		}
	}
	errs := []error{unix.Mount("proc", root+"/proc", "proc", unix.MS_NOSUID|unix.MS_NODEV|unix.MS_NOEXEC, "")}
	for name, target := range links {
		errs = append(errs, os.Symlink(target, filepath.Join(root, name)))
	}
	for _, name := range devices {
		errs = append(errs, bind("/dev/"+name, root+"/dev/"+name, 0))
	}
	if mounts.Tools != "" {
		errs = append(errs,
			bind(mounts.Tools+"/usr", root+"/usr", unix.MOUNT_ATTR_RDONLY),
			bind(mounts.Tools+"/etc", root+"/etc", unix.MOUNT_ATTR_RDONLY))
	}
	for name, source := range mounts.Inputs {
		errs = append(errs, bind(source, filepath.Join(root, InputDir, name), unix.MOUNT_ATTR_RDONLY))
	}
	if mounts.Output != "" {
		errs = append(errs, bind(mounts.Output, root+OutputDir, 0))
	}
	if err := errors.Join(errs...); err != nil {
		return err
	}
	if err := os.Chdir(root); err != nil {
		return err
	}
	if err := unix.PivotRoot(".", "."); err != nil {
		return fmt.Errorf("pivot_root: %w", err)
	}
	return errors.Join(unix.Unmount(".", unix.MNT_DETACH), os.Chdir("/"), unix.Sethostname([]byte("localhost")))
}

func bind(source, target string, attributes uint64) error {
	info, err := os.Stat(source)
	if err != nil {
		return err
	}
	if info.IsDir() {
		err = os.MkdirAll(target, 0o755)
	} else if err = os.MkdirAll(filepath.Dir(target), 0o755); err == nil {
		err = os.WriteFile(target, nil, 0o644)
	}
	if err == nil {
		err = unix.Mount(source, target, "", unix.MS_BIND|unix.MS_REC, "")
	}
	if err == nil && attributes != 0 {
		err = unix.MountSetattr(unix.AT_FDCWD, target, unix.AT_RECURSIVE, &unix.MountAttr{Attr_set: attributes})
	}
	if err != nil {
		return fmt.Errorf("mount %s: %w", source, err)
	}
	return nil
}

// ShareKernelFolders gives a tree the sandbox's /dev and /proc, for programs that run in it.
func ShareKernelFolders(tree string) error {
	return errors.Join(bind("/dev", tree+"/dev", 0), bind("/proc", tree+"/proc", 0))
}
