// Package released gives tests what earlier releases printed and stored. Scripts and stored data
// must keep working, so a recording is never edited: a new format version gets a new folder.
//
// The folder v1 was recorded from commit 557e915. Its keys were made for these tests alone, and
// the paths in its lab were changed to those of a made-up user.
package released

import (
	"embed"
	"encoding/json"
	"errors"
	"io/fs"
	"os"
	"path"
	"path/filepath"
	"reflect"
	"strings"
	"testing"

	"imgbuild/internal/testutil/testneed"
)

//go:embed all:v1
var recordings embed.FS

// Read returns a recorded file.
func Read(t testing.TB, name string) []byte {
	t.Helper()
	data, err := recordings.ReadFile("v1/" + name)
	testneed.Must(t, err)
	return data
}

// Transcript returns the recorded output of each command. In the file, a line that starts with "$ " names a command.
func Transcript(t testing.TB, name string) map[string]string {
	t.Helper()
	outputs := map[string]string{}
	for _, section := range strings.Split("\n"+string(Read(t, name)), "\n$ ")[1:] {
		command, output, _ := strings.Cut(section, "\n")
		outputs[command] = strings.TrimSpace(output)
	}
	if len(outputs) == 0 {
		t.Fatalf("%s names no command", name)
	}
	return outputs
}

// Copy returns a temporary copy of a recorded folder.
func Copy(t testing.TB, name string) string {
	t.Helper()
	dir := filepath.Join(t.TempDir(), name)
	folder, _ := fs.Sub(recordings, path.Join("v1", name)) // CopyFS reports a folder that is missing.
	testneed.Must(t, os.CopyFS(dir, folder))
	return dir
}

// ExpectWhole fails unless loaded, which a reader made from the stored JSON, still has all of its values.
func ExpectWhole[T any](t testing.TB, stored []byte, loaded T, loadErr error) {
	t.Helper()
	var before, after any
	again, err := json.Marshal(loaded)
	testneed.Must(t, errors.Join(loadErr, err, json.Unmarshal(stored, &before), json.Unmarshal(again, &after)))
	if !reflect.DeepEqual(before, after) {
		t.Errorf("%.2000s\nwas read as\n%.2000s", stored, again)
	}
}
