package hardware

import (
	"path/filepath"
	"strings"
	"testing"

	"imgbuild/internal/sys/fileio"
	"imgbuild/internal/testutil/testneed"
)

func TestOnlyCardsThatMissTheirFirmwareAreNamed(t *testing.T) {
	root := t.TempDir()
	for path, text := range map[string]string{
		"0000:01:00.0/class": "0x020000", "0000:00:02.0/class": "0x030000", "0000:02:00.0/class": "0x028000", "0000:02:00.0/ieee80211/phy0": "",
	} {
		_, err := fileio.Keep(filepath.Join(root, "sys/bus/pci/devices", path), []byte(text), 0o644)
		testneed.Must(t, err)
	}
	const others = `<3>[ 2.1] i915 0000:00:02.0: firmware: failed to load i915/dmc.bin (-2)
<4>[ 2.2] iwlwifi 0000:02:00.0: Direct firmware load for iwlwifi-90.ucode failed with error -2
<4>[ 2.3] platform regulatory.0: Direct firmware load for regulatory.db failed with error -2
`
	testneed.Must(t, CheckFirmware(root, others))
	err := CheckFirmware(root, others+"<3>[ 2.4] qlcnic 0000:01:00.0: firmware: failed to load phanfw.bin (-2)\n")
	if err == nil || !strings.HasPrefix(err.Error(), "the card 0000:01:00.0 (qlcnic) has no firmware phanfw.bin: ") {
		t.Errorf("got %v", err)
	}
}
