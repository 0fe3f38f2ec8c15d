package cli

import (
	"errors"
	"os"
	"strings"
	"testing"
)

func TestSlipsOnTheCommandLineNameTheirRemedy(t *testing.T) {
	expectCommand(t, 2, "cluster inti", `unknown command "inti"`, "did you mean init?")
	expectCommand(t, 2, "build --clutser shop", "unknown flag: --clutser", "did you mean --cluster?")
	expectCommand(t, 2, "flash --yes worker.iso", "no device is named")
}

func TestFlashWarnsOfAFileThatOthersCanRead(t *testing.T) {
	s := newImageShell(t)
	s.makeISO("secret.iso", "")
	for name, mode := range map[string]os.FileMode{"private": 0o600, "open": 0o644} {
		s.write(name, "")
		s.check(errors.Join(os.Truncate(name, 64<<20), os.Chmod(name, mode), os.Chmod("secret.iso", 0o600)))
	}
	if said := expectCommand(t, 0, "flash --yes secret.iso private open", "other users can read open"); strings.Contains(said, "can read private") {
		t.Error(said)
	}
}
