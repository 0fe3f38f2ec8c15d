package cli

import (
	"os"
	"strings"
	"testing"

	"imgbuild/blueprints"
)

func TestManPagesAndSchema(t *testing.T) {
	s := newImageShell(t)
	t.Setenv("SOURCE_DATE_EPOCH", "1000000000")
	s.run("manual man1", exitDone)
	for name, want := range map[string]string{"imgbuild": "Sep 2001", "imgbuild-build": `--blueprint\fP=FILE`, "imgbuild-cache-export": "--lock"} {
		if page, err := os.ReadFile("man1/" + name + ".1"); err != nil || !strings.Contains(string(page), want) {
			t.Errorf("%s lacks %s (%v)", name, want, err)
		}
	}
	if s.run("schema", exitDone) != blueprints.Schema {
		t.Error("schema prints something else")
	}
}
