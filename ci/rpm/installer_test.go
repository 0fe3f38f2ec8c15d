//go:build integration

package rpm

import (
	"encoding/base64"
	"encoding/json"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"strings"
	"testing"

	"imgbuild/ci/internal/need"
	"imgbuild/internal/testutil/testneed"
)

// installer is what an ISO's manifest says of its disk.
type installer struct {
	diskID, kernelArgs string
	// check is the program that runs before the disk is written.
	check string
}

func (p *project) installer(t *testing.T, flags string) (found installer) {
	t.Helper()
	p.build(t, 0, "--role worker --manifest-only "+flags)
	var m manifest
	must(t, json.Unmarshal(readFile(t, p.path("out/worker.iso.manifest.json")), &m))
	var table struct{ UUID string }
	must(t, json.Unmarshal([]byte(m.text("image", "org.osbuild.sfdisk")+m.text("image", "org.osbuild.sgdisk")), &table))
	var menu struct{ Kernel struct{ Opts []string } }
	must(t, json.Unmarshal([]byte(m.text("efiboot-tree", "org.osbuild.grub2.iso")), &menu))
	found.diskID, found.kernelArgs = table.UUID, strings.Join(menu.Kernel.Opts, " ")
	wantPhrases(t, m.text("bootiso-tree", "org.osbuild.isolinux"), menu.Kernel.Opts...)

	inInitramfs := func(path string) string {
		wantPhrases(t, m.text("coi-tree", "org.osbuild.dracut"), `"`+path+`"`)
		copied := regexp.MustCompile(`(sha256:\w+)",\s*"to": "tree://` + path + `"`).FindStringSubmatch(m.text("coi-tree", "org.osbuild.copy"))
		if copied == nil {
			t.Fatalf("no stage writes %s", path)
		}
		text, err := base64.StdEncoding.DecodeString(m.Sources.Inline.Items[copied[1]].Data)
		must(t, err)
		return string(text)
	}
	const program = "/usr/libexec/imgbuild-check-disk"
	wantPhrases(t, inInitramfs("/usr/lib/systemd/system/coreos-installer.service.d/imgbuild.conf"), "ExecStartPre=", program)
	found.check = filepath.Join(t.TempDir(), "check")
	must(t, os.WriteFile(found.check, []byte(inInitramfs(program)), 0o755))
	return found
}

// wantVerdict runs the check on a file with a partition table of that ID, or a blank one. An empty refusal lets it install.
func (i installer) wantVerdict(t *testing.T, diskID, refusal string) {
	t.Helper()
	dir := t.TempDir()
	must(t, put(dir+"/disk", strings.Repeat("\x00", 4<<20)))
	if diskID != "" {
		partition := exec.Command("sfdisk", dir+"/disk")
		partition.Stdin = strings.NewReader("label: gpt\nlabel-id: " + diskID + "\n,\n")
		need.Output(t, partition)
	}
	must(t, put(dir+"/cmdline", i.kernelArgs+" coreos.inst.install_dev="+dir+"/disk\n"))
	said, err := exec.Command(i.check, dir+"/cmdline").CombinedOutput()
	if (err != nil) != (refusal != "") || !strings.Contains(string(said), refusal) {
		t.Errorf("on the disk %q: %v, %s", diskID, err, said)
	}
}

func TestInstallerNeedsWipeAndKeepsItsOwnWork(t *testing.T) {
	testneed.Programs(t, "sfdisk", "blkid")
	const foreignID = "11111111-2222-3333-4444-555555555555"
	p := newProject(t, "centos-9")
	p.build(t, 1, "--role worker --manifest-only", "erases /dev/vda", "--wipe")

	first, second := p.installer(t, "--wipe"), p.installer(t, "--wipe --name second")
	first.wantVerdict(t, "", "")
	first.wantVerdict(t, foreignID, "")
	first.wantVerdict(t, first.diskID, "already installed")
	second.wantVerdict(t, first.diskID, "")

	// Its disk is named in the boot menu.
	unnamed := p.installer(t, "--install-to none")
	wantPhrases(t, unnamed.kernelArgs, "NAME-THE-DISK")
	unnamed.wantVerdict(t, "", "")
	unnamed.wantVerdict(t, foreignID, "holds data")
}
