// Package released gives tests what earlier releases printed and stored. Scripts and stored data
// must keep working, so a recording is never edited: a new format version gets a new folder.
//
// The folder v1 was recorded from commit 557e915. Its keys were made for these tests alone.
package released

import (
	"embed"
	"strings"
	"testing"
)

//go:embed v1
var recordings embed.FS

func read(t testing.TB, name string) []byte {
	t.Helper()
	data, err := recordings.ReadFile("v1/" + name)
	if err != nil {
		t.Fatal(err)
	}
	return data
}

// Transcript returns the recorded output of each command. In the file, a line that starts with "$ " names a command.
func Transcript(t testing.TB, name string) map[string]string {
	t.Helper()
	outputs := map[string]string{}
	for _, section := range strings.Split("\n"+string(read(t, name)), "\n$ ")[1:] {
		command, output, _ := strings.Cut(section, "\n")
		outputs[command] = strings.TrimSpace(output)
	}
	if len(outputs) == 0 {
		t.Fatalf("%s names no command", name)
	}
	return outputs
}
