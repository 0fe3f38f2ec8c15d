package cli

import (
	"encoding/binary"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"imgbuild/internal/api/stickreport"
	"imgbuild/pkg/internal/stick"
)

func expectCommand(t *testing.T, wantCode int, line string, phrases ...string) string {
	t.Helper()
	var out strings.Builder
	code := Run(t.Context(), strings.Fields(line), strings.NewReader(""), &out, &out)
	for _, phrase := range phrases {
		if code != wantCode || !strings.Contains(out.String(), phrase) {
			t.Errorf("%s exits with %d, want %d and %q:\n%s", line, code, wantCode, phrase, &out)
		}
	}
	return out.String()
}

func TestStickReadShowsEveryBoxWhateverItHasLeft(t *testing.T) {
	t.Chdir(t.TempDir())
	must := func(err error) {
		t.Helper()
		if err != nil {
			t.Fatal(err)
		}
	}
	expectCommand(t, 1, "stick read .", "has no imgbuild-stick.txt")
	expectCommand(t, 1, "stick read absent", "name the mounted stick")
	must(stick.Content{Credential: []byte("x")}.WriteFolder("."))
	image, err := os.Create("stick.img")
	must(err)
	must(stick.Content{Credential: []byte("x")}.WriteImage(image))
	must(image.Close())
	for _, place := range []string{".", "stick.img"} {
		expectCommand(t, 0, "stick read "+place, "No machine has written")
		expectCommand(t, 0, "stick read --json "+place, `"machines": []`)
	}
	expectCommand(t, 1, "stick read imgbuild/kubeconfig", "no intact FAT32")
	// The top folder's chain leads back to itself, in both tables.
	data, err := os.ReadFile("stick.img")
	must(err)
	volume := data[1<<20:]
	for table := range 2 {
		binary.LittleEndian.PutUint32(volume[512*(int(binary.LittleEndian.Uint16(volume[14:]))+table*int(binary.LittleEndian.Uint32(volume[36:])))+8:], 2)
	}
	must(os.WriteFile("loop.img", data, 0o600))
	expectCommand(t, 1, "stick read loop.img", "no intact FAT32")

	for folder, report := range map[string]string{
		"box-1": `{"version":1,"name":"till-1","serial":"SN1","stage":"Ready","message":"it is a node","later":true}`,
		"box-2": `{"version":1,"name":"till\u001b[2J","macs":["02:00:00:00:00:02"],"stage":"Waiting","diagnosis":{"code":"dns","cause":"no name","remedy":"repair it"}}`,
		"box-3": `{"version":1,"na`,
		"box-4": `{"version":2,"name":4}`,
	} {
		dir := filepath.Join(stickreport.Dir, folder)
		must(os.MkdirAll(dir, 0o755))
		must(os.WriteFile(filepath.Join(dir, strings.ToUpper(stickreport.ReportFile)), []byte(report), 0o644))
	}
	out := expectCommand(t, 0, "stick read .", "till-1", "SN1", "it is a node", "02:00:00:00:00:02", "no name: repair it [dns]", "cut short", "format version 2")
	if strings.Contains(out, "\x1b") {
		t.Errorf("a report steers the terminal: %q", out)
	}
}

func TestRehearseChecksItsArgumentsFirst(t *testing.T) {
	t.Chdir(t.TempDir())
	if out := expectCommand(t, 0, "lab rehearse --list", "clock-ahead", "broken-upgrade"); strings.Count(out, "\n") != 15 {
		t.Errorf("got %s", out)
	}
	expectCommand(t, 2, "lab rehearse --scenario broken_upgrad", "did you mean broken-upgrade?")
	expectCommand(t, 2, "lab rehearse --scenario=", "a name is empty")
	expectCommand(t, 2, "lab rehearse a.iso --blueprint b.toml", "leave out --blueprint")
	expectCommand(t, 1, "lab rehearse absent.iso", "cannot read the image")
	expectCommand(t, 1, "lab rehearse absent.iso --junit no/such.xml", "cannot write no/such.xml")
}
