//go:build integration

package builder

import (
	"bytes"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"

	"imgbuild/ci/internal/need"
	"imgbuild/internal/testutil/testneed"
)

// wantEdgeDrivers looks in the OS, and in the initramfs, which installs and boots from the network.
func wantEdgeDrivers(t *testing.T, root string) {
	testneed.Programs(t, "zstd")
	modules := onlyMatch(t, root+"/usr/lib/modules/*")
	dir := t.TempDir()
	need.Output(t, exec.Command("xorriso", "-osirrox", "on", "-indev", need.Build(t, "worker", "iso"), "-extract", "/images/initrd.img", dir+"/initrd.img"))

	initramfs := namesInInitramfs(t, dir+"/initrd.img")
	for _, name := range []string{"microcode/GenuineIntel.bin", "microcode/AuthenticAMD.bin", "network/99-default.link", "intel/ice/ddp/ice.pkg"} {
		if !strings.Contains(initramfs, name) {
			t.Errorf("the initramfs lacks %s", name)
		}
	}
	if strings.Contains(initramfs, "/floppy.ko") {
		t.Error("the initramfs would probe a floppy drive")
	}
	drivers := need.Output(t, exec.Command("find", modules+"/kernel/drivers", "-regextype", "posix-extended",
		"-regex", ".*/drivers/(net/(ethernet|usb|phy)|ata|scsi|mmc/host|usb/host)/.*ko.xz", "-printf", "drivers/%P\n"))
	for driver := range strings.FieldsSeq(drivers) {
		if !strings.Contains(initramfs, strings.TrimSuffix(driver, ".xz")) {
			t.Errorf("the OS has %s, and the initramfs does not", driver)
		}
	}
	firmware := 0
	for _, driver := range []string{"igc", "igb", "e1000e", "r8169", "r8152", "sdhci", "sdhci-pci",
		"sdhci-acpi", "mmc_block", "uas", "usb-storage", "xhci-pci", "nvme", "ahci"} {
		// modinfo is the image's own, and prints the module's file and the firmware that it loads.
		ask := func(field string) []string {
			return strings.Fields(need.Output(t,
				exec.Command("unshare", "--net", "--root", root, "/usr/sbin/modinfo", "-k", filepath.Base(modules), "-F", field, driver)))
		}
		files := []string{"usr" + strings.TrimPrefix(ask("filename")[0], "/usr")}
		for _, name := range ask("firmware") {
			files, firmware = append(files, "usr/lib/firmware/"+name), firmware+1
		}
		for _, file := range files {
			if _, err := os.Stat(filepath.Join(root, file)); err != nil {
				t.Errorf("%s: the OS lacks %s", driver, file)
			} else if !strings.Contains(initramfs, strings.TrimSuffix(file, ".xz")) {
				t.Errorf("%s: the initramfs lacks %s", driver, file)
			}
		}
	}
	if firmware == 0 {
		t.Error("no driver names any firmware")
	}
}

// namesInInitramfs has a line for each file of the microcode's archive, and of the compressed ones after that.
func namesInInitramfs(t *testing.T, path string) string {
	content, err := os.ReadFile(path)
	must(t, err)
	end := bytes.Index(content, []byte("TRAILER!!!"))
	end += bytes.Index(content[end:], []byte("\x28\xb5\x2f\xfd")) // zstd's magic number
	// The archives' headers hold the names as they are.
	const names = `grep -aoE '(kernel/x86|usr/lib)/[[:graph:]]+'`
	early, rest := exec.Command("sh", "-c", names), exec.Command("sh", "-c", "zstd -dc | "+names)
	early.Stdin, rest.Stdin = bytes.NewReader(content[:end]), bytes.NewReader(content[end:])
	return need.Output(t, early) + need.Output(t, rest)
}
