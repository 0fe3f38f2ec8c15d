//go:build integration

package qemu

import (
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"strings"
	"testing"

	"imgbuild/ci/internal/need"
	"imgbuild/internal/testutil/testneed"
)

// WithoutBootLoader has QEMU load an ISO's kernel itself, with the initramfs and the arguments that GRUB would
// give it. That is quicker, so use it wherever firmware and GRUB are not what the test is about.
func (m Machine) WithoutBootLoader(t testing.TB, iso string) Machine {
	t.Helper()
	testneed.Programs(t, "xorriso")
	dir := t.TempDir()
	const extract = `xorriso -osirrox on -indev "$0" -extract /images/vmlinuz vmlinuz -extract /images/initrd.img initrd.img \
		-extract /images/ignition.img ignition.img -extract /boot/grub/grub.cfg grub.cfg && cat initrd.img ignition.img >initramfs`
	command := exec.CommandContext(t.Context(), "sh", "-c", extract, iso)
	command.Dir = dir
	need.Output(t, command)
	menu, err := os.ReadFile(filepath.Join(dir, "grub.cfg"))
	testneed.Must(t, err)
	args := regexp.MustCompile(`(?s)set imgbuild_args="([^"]*)".*\tlinux \S+ (.*) \$imgbuild_args`).FindStringSubmatch(string(menu))
	if args == nil {
		t.Fatalf("there are no kernel arguments in:\n%s", menu)
	}
	m.Kernel, m.Initramfs = filepath.Join(dir, "vmlinuz"), filepath.Join(dir, "initramfs")
	m.Args = strings.ReplaceAll(args[2], "'", "") + " " + args[1]
	return m
}
