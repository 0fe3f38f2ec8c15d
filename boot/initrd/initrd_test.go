package initrd

import (
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/coreos/ignition/v2/config/v3_5"

	"imgbuild/internal/osimage/bootmenu"
)

func writeFile(t *testing.T, path, text string) {
	t.Helper()
	if err := os.MkdirAll(filepath.Dir(path), 0o755); err != nil {
		t.Fatal(err)
	}
	if err := os.WriteFile(path, []byte(text), 0o644); err != nil {
		t.Fatal(err)
	}
}

func TestLayerPutsTheEmbeddedConfigBeneathAndKeepsItsTrust(t *testing.T) {
	embedded := `{"ignition": {"version": "3.5.0", "proxy": {"httpsProxy": "http://proxy.example"},
		"config": {"merge": [{"source": "https://example.com/own"}]},
		"security": {"tls": {"certificateAuthorities": [{"source": "data:,ca"}]}}}}`
	outside := `{"ignition": {"version": "3.0.0"}}`
	text, err := layer([]byte(embedded), [][]byte{[]byte(outside), []byte(outside)}, "https://example.com/c")
	if err != nil {
		t.Fatal(err)
	}
	config, report, err := v3_5.Parse(text)
	if err != nil {
		t.Fatalf("Ignition refuses it: %v: %v", err, report)
	}
	var got []string
	for _, source := range config.Ignition.Config.Merge {
		content, err := inlineContent(source)
		if err != nil {
			content = []byte(*source.Source)
		}
		got = append(got, string(content))
	}
	if want := []string{embedded, outside, "https://example.com/c"}; !slices.Equal(got, want) {
		t.Errorf("it merges %q", got)
	}
	if config.Ignition.Proxy.HTTPSProxy == nil || len(config.Ignition.Security.TLS.CertificateAuthorities) != 1 {
		t.Errorf("the proxy or the CA is lost: %s", text)
	}
}

func TestLayerOnABlankImage(t *testing.T) {
	text, err := layer(nil, nil, "https://example.com/c")
	config, _, parseErr := v3_5.Parse(text)
	if err != nil || parseErr != nil || len(config.Ignition.Config.Merge) != 1 {
		t.Errorf("got %s, %v, %v", text, err, parseErr)
	}
}

func TestFailureCauseHoldsNoSecret(t *testing.T) {
	for log, want := range map[string]string{
		`INFO     : GET https://example.com/SECRET
CRITICAL : Ignition failed: Get "https://me:SECRET@example.com:8443/SECRET?key=SECRET": refused`: `Get "https://example.com:8443/...": refused`,
		`CRITICAL : Ignition failed: cannot fetch data:,SECRET now`:                                                                      `cannot fetch data:... now`,
		`CRITICAL : Ignition failed: no user "a": exit status 6: Cmd: "useradd" "--password" "SECRET" "a" Stdout: "" Stderr: "no group"`: `no user "a": exit status 6: Stdout: "" Stderr: "no group"`,
		`CRITICAL : error at $.storage.files.0.path, line 1 col 9: path not absolute
CRITICAL : Ignition failed: config is not valid`: `config is not valid (error at $.storage.files.0.path, line 1 col 9: path not absolute)`,
	} {
		if got := failureCause(log); got != want {
			t.Errorf("got  %s\nwant %s", got, want)
		}
	}
}

func TestRoomAfterRoot(t *testing.T) {
	for name, test := range map[string]struct {
		starts []int
		want   int64
	}{
		"to the end of the disk":  {[]int{10, 20, 30, 40, 50}, 940},
		"to Ignition's partition": {[]int{10, 20, 30, 40, 50, 700, 200}, 140},
	} {
		sys := t.TempDir()
		writeFile(t, sys+"/nvme0n1/size", "1000\n")
		for index, start := range test.starts {
			dir := fmt.Sprintf("%s/nvme0n1/nvme0n1p%d", sys, index+1)
			writeFile(t, dir+"/partition", fmt.Sprintln(index+1))
			writeFile(t, dir+"/start", fmt.Sprintln(start))
			writeFile(t, dir+"/size", "10\n")
		}
		if err := os.Symlink("nvme0n1/nvme0n1p4", sys+"/nvme0n1p4"); err != nil {
			t.Fatal(err)
		}
		disk, err := readDisk(sys, "nvme0n1p4")
		if err != nil || disk.roomAfterRoot() != test.want || disk.device(5) != "/dev/nvme0n1p5" {
			t.Errorf("%s: room %d, root %s, %v", name, disk.roomAfterRoot(), disk.device(5), err)
		}
	}
}

func TestKernelArgumentsChangeOnce(t *testing.T) {
	loader := t.TempDir()
	writeFile(t, loader+"/entries/ostree-1.conf", "title OS\nversion 1\noptions rw quiet\nlinux /k\ninitrd /i\n")
	if err := bootmenu.Write(loader + "/grub.cfg"); err != nil {
		t.Fatal(err)
	}
	flags := []string{"--should-exist", "a=1", "--should-exist", "rw", "--should-not-exist", "quiet"}
	for _, wantChange := range []bool{true, false} {
		if changed, err := editEntry(loader, flags); err != nil || changed != wantChange {
			t.Errorf("changed is %v, want %v: %v", changed, wantChange, err)
		}
	}
	if menu, _ := os.ReadFile(loader + "/grub.cfg"); !strings.Contains(string(menu), "'/k' 'rw' 'a=1' $") {
		t.Errorf("the menu is\n%s", menu)
	}
}

func TestCmdlineTakesTheLastValue(t *testing.T) {
	args := cmdline(bootmenu.SplitArgs(`a=1 flag "a=2 3" url=http://x/?k=v`))
	for name, want := range map[string]string{"a": "2 3", "flag": "", "url": "http://x/?k=v"} {
		if got, ok := args.value(name); !ok || got != want {
			t.Errorf("%s is %q, %v", name, got, ok)
		}
	}
	if _, ok := args.value("fla"); ok {
		t.Error("a prefix matched")
	}
}

func TestOnlyAStageWithNothingToDoIsIdle(t *testing.T) {
	for config, busy := range map[string]string{
		`{"storage": {"files": [{"path": "/a"}]}}`:               "fetch files",
		`{"kernelArguments": {"shouldNotExist": ["quiet"]}}`:     "fetch kargs files",
		`{"storage": {"disks": [{"device": "/dev/vda"}]}}`:       "fetch disks mount files umount",
		`{"storage": {"filesystems": [{"device": "/dev/vda"}]}}`: "fetch disks mount files umount",
		`{"storage": {"raid": [{"name": "a"}]}}`:                 "fetch disks mount files umount",
		`{"storage": {"luks": [{"name": "a"}]}}`:                 "fetch disks mount files umount",
		`damaged`:                                                "fetch kargs disks mount files umount",
	} {
		stages := slices.DeleteFunc(strings.Fields("fetch kargs disks mount files umount"), func(stage string) bool { return isIdle(stage, []byte(config)) })
		if got := strings.Join(stages, " "); got != busy {
			t.Errorf("%s runs %q", config, got)
		}
	}
}
