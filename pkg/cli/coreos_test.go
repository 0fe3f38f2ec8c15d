package cli

import (
	"crypto/rand"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"

	"imgbuild/internal/testutil/testneed"
)

// xorriso, xz and the archive's own header stand for coreos-installer, which reads the area back.
func TestPersonalizeAStockCoreOSISO(t *testing.T) {
	samples, _ := filepath.Glob(testneed.OutsideData(t, "coreos-iso") + "/*.iso.xz")
	if len(samples) == 0 {
		t.Fatal("there is no sample")
	}
	for _, sample := range samples {
		t.Run(filepath.Base(sample), func(t *testing.T) {
			s := newImageShell(t)
			s.makeISO("unused.iso", "") // It skips the test without xorriso.
			s.check(exec.Command("sh", "-c", `xz -dc "$0" >stock.iso`, sample).Run())
			s.write("luks.bu", butaneHeader+"storage: {luks: [{name: data, device: /dev/sdb}]}\n")
			s.write("grub.bu", butaneHeader+"grub: {users: [{name: root, password_hash: grub.pbkdf2.x}]}\nkernel_arguments: {should_exist: [a]}\n")
			s.run("personalize stock.iso -o node.iso --butane luks.bu --name till --address 192.0.2.5/24", exitDone)
			s.run("inspect node.iso --ignition", exitDone, `"version": "3.2.0"`, "luks", "/etc/hostname", "imgbuild.nmconnection")
			s.run("personalize node.iso -o node.iso --dns 192.0.2.53", exitFailed, "has network settings from imgbuild already")
			s.run("personalize node.iso -o node.iso --butane grub.bu", exitDone)
			s.run("inspect node.iso", exitDone, "not built by imgbuild", "embedded")
			area, _ := exec.Command("sh", "-c", "xorriso -osirrox on -indev node.iso -extract /images/ignition.img area && xz -dc area").Output()
			for _, want := range []string{"070701", "config.ign", `"version":"3.3.0"`, "luks", "user.cfg"} {
				if !strings.Contains(string(area), want) {
					t.Errorf("the embed area lacks %q", want)
				}
			}

			noise := make([]byte, 300<<10)
			_, _ = rand.Read(noise)
			s.check(os.WriteFile("noise", noise, 0o644))
			s.write("large.bu", butaneHeader+"storage: {files: [{path: /etc/noise, contents: {local: noise}}]}\n")
			s.run("personalize stock.iso -o large.iso --butane large.bu", exitFailed, "bytes compressed", "has room for 262144")
		})
	}
}
