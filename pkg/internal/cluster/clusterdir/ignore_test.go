package clusterdir

import (
	"strings"
	"testing"
)

func TestAnOldDirectoryIgnoresTheOutputsThatItHolds(t *testing.T) {
	const old = "/secrets/\n"
	for held, isOutput := range map[string]bool{
		"admin.kubeconfig":        true,
		"backups/monday.snapshot": true,
		"notes.txt":               false,
		".git/kubeconfig":         false,
	} {
		dir := newCluster(t).Dir()
		writeFiles(t, dir, map[string]string{ignoreFile: old, held: "text"})
		for range 2 {
			_, err := Open(dir)
			must(t, err)
		}
		want := old
		if isOutput {
			want += strings.Join(outputPatterns, "\n") + "\n"
		}
		if got := snapshot(t, dir)[ignoreFile]; got != want {
			t.Errorf("with %s, %s holds %q", held, ignoreFile, got)
		}
	}
}
