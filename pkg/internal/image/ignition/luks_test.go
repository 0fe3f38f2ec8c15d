package ignition

import (
	"errors"
	"fmt"
	"strings"
	"testing"
)

func TestDataVolumesAreEncryptedExactlyOnSealedMachines(t *testing.T) {
	const filesystem = "filesystems: [{device: %s, format: ext4, path: /var/data, with_mount_unit: true}]"
	encrypted := read(t, "a.bu", header+"storage: {luks: [{name: data, device: /dev/vdb}], "+fmt.Sprintf(filesystem, "/dev/mapper/data")+"}")
	plain := read(t, "a.bu", header+"storage: {"+fmt.Sprintf(filesystem, "/dev/vdb")+"}")
	if err := errors.Join(encrypted.CheckSealed(), plain.CheckPlain()); err != nil {
		t.Error(err)
	}
	if err := encrypted.CheckPlain(); !strings.Contains(fmt.Sprint(err), "--sealed") {
		t.Errorf("LUKS on a plain machine gives %v", err)
	}
	if err := plain.CheckSealed(); !strings.Contains(fmt.Sprint(err), "would not be encrypted") {
		t.Errorf("a plain volume on a sealed machine gives %v", err)
	}
}
