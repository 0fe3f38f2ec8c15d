//go:build integration

package builder

import (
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
	// The archive's headers hold the names as they are.
	initramfs := need.Output(t, exec.Command("sh", "-c", `zstd -dc "$0" | grep -aoE 'usr/lib/(modules|firmware)/[[:graph:]]+'`, dir+"/initrd.img"))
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
