package cli

import (
	"os"
	"testing"

	"imgbuild/internal/sys/fileio"
	"imgbuild/internal/testutil/testneed"
)

func TestAFaultyStickIsNotSigned(t *testing.T) {
	t.Chdir(t.TempDir())
	expectCommand(t, 0, "release keygen -o my")
	testneed.Must(t, os.Mkdir("stick", 0o755))
	const sign = "stick sign stick --sealing-key my.sealing"
	expectCommand(t, 1, sign, "has no file that a node would read")
	testneed.Must(t, os.WriteFile("stick/node.toml", []byte("hostname = 'till-3'"), 0o644))
	expectCommand(t, 1, sign, "stick/node.toml: line 1: hostname: unknown key")
	if fileio.Exists("stick/imgbuild-signature.json") {
		t.Error("it is signed")
	}
	testneed.Must(t, os.WriteFile("stick/node.toml", []byte("\ufeffname = 'till-3'\r\n"), 0o644))
	expectCommand(t, 0, sign, "Signed stick/node.toml")
}
