package debian

import (
	"io/fs"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"imgbuild/pkg/blueprint"
)

func TestKeyThatAPackageMadeStopsTheBuild(t *testing.T) {
	const pem = "-----BEGIN PRIVATE KEY-----\n"
	root := t.TempDir()
	for path, file := range map[string]struct {
		content string
		mode    fs.FileMode
	}{
		"/var/lib/dpkg/info/demo.list":            {"/etc/demo/example.pem\n", 0o644},
		"/etc/demo/example.pem":                   {pem, 0o644},
		"/etc/demo/known.key":                     {pem, 0o600},
		"/etc/demo/replaced.key":                  {pem, 0o600},
		"/var/lib/demo/public.key":                {"public", 0o644},
		"/etc/dropbear/dropbear_ed25519_host_key": {"binary", 0o600},
		"/var/lib/demo/server.pem":                {pem, 0o644},
	} {
		must(t, os.MkdirAll(filepath.Dir(root+path), 0o755), os.WriteFile(root+path, []byte(file.content), file.mode))
	}
	err := checkNoGeneratedKeys(root, []blueprint.File{{Path: "/etc/demo/replaced.key"}}, []string{"/etc/demo/known.key"})
	if err == nil || !strings.Contains(err.Error(), "key /etc/dropbear/dropbear_ed25519_host_key, /var/lib/demo/server.pem while") {
		t.Errorf("got %v", err)
	}
}
