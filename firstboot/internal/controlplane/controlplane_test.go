package controlplane

import (
	"os"
	"path/filepath"
	"strings"
	"testing"
)

func TestStartingOverKeepsWhatCannotBeMadeAgain(t *testing.T) {
	host := machine{root: t.TempDir()}
	kept := []string{"/var/lib/etcd/member/snap/db", kubernetesDir + "/manifests/mine.yaml"}
	for _, name := range authorityFiles {
		kept = append(kept, filepath.Join(pkiDir, name))
	}
	removed := []string{recordPath, adminKubeconfig, pkiDir + "/etcd/server.key"}
	for _, path := range append(kept, removed...) {
		if err := os.MkdirAll(filepath.Dir(host.path(path)), 0o755); err != nil {
			t.Fatal(err)
		}
		if err := os.WriteFile(host.path(path), []byte("x"), 0o600); err != nil {
			t.Fatal(err)
		}
	}
	if err := host.removeDerivedFiles(); err != nil {
		t.Fatal(err)
	}
	for i, path := range append(kept, removed...) {
		if _, err := os.Stat(host.path(path)); (err == nil) != (i < len(kept)) {
			t.Errorf("%s: %v", path, err)
		}
	}
}

func TestMissingKeysAreNotReplaced(t *testing.T) {
	if err := (machine{root: t.TempDir()}).checkAuthorities(); err == nil || !strings.Contains(err.Error(), "--cluster") {
		t.Errorf("got %v", err)
	}
}

func TestKubeadmCause(t *testing.T) {
	stderr := "W0101 00:00:00.0 1 common.go:198] a warning\nerror: error execution phase certs/ca:\n  no space left\n" +
		"To see the stack trace of this error execute with --v=5 or higher\n"
	if got := kubeadmCause(stderr); got != "error execution phase certs/ca: no space left" {
		t.Errorf("got %q", got)
	}
}
