package source

import (
	"reflect"
	"slices"
	"strings"
	"testing"

	"golang.org/x/text/encoding/unicode"

	"imgbuild/firstboot/internal/identity/state"
	"imgbuild/internal/api/joinfile"
	"imgbuild/internal/testutil/manual"
	"imgbuild/internal/testutil/testneed"
	"imgbuild/pkg/nodeconfig"
)

func TestProfileAsPeopleSaveIt(t *testing.T) {
	const text = "version = 1\nname = \"Till-3\"\ntaints = [\"shop=yes:NoSchedule\", \"slow:NoExecute\"]\n[labels]\n\"example.com/rack\" = \"r1\"\n"
	windows, err := unicode.UTF16(unicode.LittleEndian, unicode.UseBOM).NewEncoder().String(strings.ReplaceAll(text, "\n", "\r\n"))
	testneed.Must(t, err)
	want := &state.Profile{Name: "till-3", Labels: map[string]string{"example.com/rack": "r1"},
		Taints: []nodeconfig.Taint{{Key: "shop", Value: "yes", Effect: "NoSchedule"}, {Key: "slow", Effect: "NoExecute"}}}
	for _, content := range []files{
		{"node.toml": text, "token": token},
		{"Node.TOML.txt": windows, "imgbuild/token": token},
		{"imgbuild/node.toml": "\ufeff" + text, "node.toml": `name = "other"`},
	} {
		if got := searchFiles(t, content); len(got) != 1 || got[0].offer == nil || !reflect.DeepEqual(got[0].offer.Profile, want) {
			t.Errorf("got %+v", got)
		}
	}
}

func TestTheManualsProfileIsRead(t *testing.T) {
	examples := slices.DeleteFunc(manual.Read(t).Blocks, func(b manual.Block) bool { return b.File != "node.toml" })
	if len(examples) == 0 {
		t.Fatal("the manual has none")
	}
	for _, example := range examples {
		if got := searchFiles(t, files{example.File: example.Text, "token": token}); len(got) != 1 || got[0].offer == nil || got[0].offer.Profile == nil {
			t.Errorf("%s: got %+v", example.Place, got)
		}
	}
}

func TestFaultyProfileHoldsBackItsStick(t *testing.T) {
	for text, want := range map[string]string{
		"version = 2\nlater = 1":                              "reads version 1, not 2",
		"\n[lables]\na = \"b\"":                               "line 2: lables: unknown key: did you mean labels?",
		`name = "localhost"`:                                  "name: every machine is localhost",
		`name = "a b"`:                                        "not a valid node name",
		"name = “till”":                                       "straight quotes",
		"[labels]\nrack = 3":                                  "line 2",
		"[labels]\ntaints = [\"a:NoSchedule\"]":               "above [labels]",
		"[labels]\nname = \"x\"\nrack = \"a b\"":              "not a valid value",
		"[labels]\n\"node-role.kubernetes.io/worker\" = \"\"": "inventory",
		"[labels]\n\"imgbuild/role\" = \"controlplane\"":      "kept for",
		`taints = ["a=b"]`:                                    "does not end in a taint's effect",
		`taints = ["a b:NoSchedule"]`:                         "not a valid key",
		"a = " + strings.Repeat("[", joinfile.MaxProfileSize): "limit of 16 KiB",
	} {
		got := searchFiles(t, files{"node.toml": text, "token": token})
		if len(got) != 1 || got[0].offer != nil || !strings.Contains(got[0].fault.Error(), want) {
			t.Errorf("%.60q: got %+v, want %q", text, got, want)
		}
	}
}
