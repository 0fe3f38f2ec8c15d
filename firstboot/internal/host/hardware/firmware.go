package hardware

import (
	"fmt"
	"maps"
	"path/filepath"
	"regexp"
	"slices"
	"strings"

	"golang.org/x/sys/unix"

	"imgbuild/internal/sys/fileio"
	"imgbuild/internal/text/problem"
)

// firmwareFailure matches Debian's and upstream's message, with the driver, the device and the file.
var firmwareFailure = regexp.MustCompile(`(\S+) (\S+?): (?:firmware: failed to load|Direct firmware load for) (\S+)`)

// KernelLog returns the messages that the kernel still has.
func KernelLog() string {
	size, _ := unix.Klogctl(unix.SYSLOG_ACTION_SIZE_BUFFER, nil)
	text := make([]byte, max(size, 0))
	n, _ := unix.Klogctl(unix.SYSLOG_ACTION_READ_ALL, text) // Without the log, no card is named.
	return string(text[:max(n, 0)])
}

// CheckFirmware names each network card whose driver has not found its firmware.
func CheckFirmware(root, kernelLog string) error {
	cards := map[string]string{}
	for _, match := range firmwareFailure.FindAllStringSubmatch(kernelLog, -1) {
		if driver, device, file := match[1], match[2], match[3]; cards[device] == "" && needsItsFirmware(root, device) {
			cards[device] = fmt.Sprintf("the card %s (%s) has no firmware %s", device, driver, file)
		}
	}
	if len(cards) == 0 {
		return nil
	}
	return problem.New(strings.Join(slices.Sorted(maps.Values(cards)), ", and "), "add the firmware-* package with that file to the blueprint")
}

// needsItsFirmware does not hold for a wireless card that has come up, as those try several versions in turn.
func needsItsFirmware(root, device string) bool {
	const networkClass = "0x02"
	for _, bus := range []string{"pci", "usb", "sdio"} {
		dir := filepath.Join(root, "sys/bus", bus, "devices", device)
		if fileio.Exists(dir) && (bus != "pci" || strings.HasPrefix(fileio.Text(dir, "class"), networkClass)) {
			return !fileio.Exists(dir, "ieee80211")
		}
	}
	return false
}
