package registries

import (
	"context"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/pelletier/go-toml/v2"

	"imgbuild/internal/api/clusterspec"
	"imgbuild/internal/sys/fileio"
	"imgbuild/internal/testutil/testneed"
)

func TestFilesFollowTheRegistries(t *testing.T) {
	restarts, failure := 0, error(nil)
	f := Files{Root: t.TempDir(), Restart: func(context.Context) error { restarts++; return failure }}
	const password = "a\"b\\c'\n[x]"
	registries := []clusterspec.Registry{
		{Name: "*", Mirrors: []string{"https://z.example.com", "https://a.example.com:5000/v2/hub"}},
		{Name: "a.example.com:5000", CA: "PEM", User: "shop", Password: password},
	}
	sync := func(registries []clusterspec.Registry, wantRestarts int) {
		t.Helper()
		if err := f.Sync(t.Context(), registries); !errors.Is(err, failure) || restarts != wantRestarts {
			t.Fatalf("containerd has restarted %d times, want %d: %v", restarts, wantRestarts, err)
		}
	}
	failure = errors.New("containerd does not start")
	sync(registries, 1)
	failure = nil
	sync(registries, 2)
	sync(registries, 2)

	const want = header + `
[host."https://z.example.com"]
capabilities = ['pull', 'resolve']

[host."https://a.example.com:5000/v2/hub"]
capabilities = ['pull', 'resolve']
ca = ['/etc/containerd/certs.d/a.example.com:5000/imgbuild-ca.pem']
override_path = true`
	if got := fileio.Text(f.Root, hostsDir, "_default", hostsFile); got != want {
		t.Errorf("the mirrors are\n%s", got)
	}
	var logins loginsFile
	testneed.Must(t, toml.Unmarshal([]byte(fileio.Text(f.Root, loginsPath)), &logins))
	info, err := os.Stat(filepath.Join(f.Root, loginsPath))
	if got := logins.Plugins.CRI.Registry.Configs; err != nil || info.Mode().Perm() != 0o600 || len(got) != 1 || got["a.example.com:5000"].Auth.Password != password {
		t.Errorf("the logins are %v, in %v", got, info)
	}

	sync(nil, 3)
	if left, _ := os.ReadDir(filepath.Join(f.Root, hostsDir)); len(left) > 0 || fileio.Exists(f.Root, loginsPath) {
		t.Errorf("%v or the logins are left", left)
	}
}

func TestTheUsersOwnFileStays(t *testing.T) {
	f := Files{Root: t.TempDir()}
	own := filepath.Join(f.Root, hostsDir, "example.com", hostsFile)
	_, err := fileio.Keep(own, []byte("server = 'https://mine'"), 0o644)
	testneed.Must(t, err)
	if err := f.Sync(t.Context(), []clusterspec.Registry{{Name: "example.com", CA: "PEM"}}); !strings.Contains(fmt.Sprint(err), "has its own") {
		t.Errorf("it gives %v", err)
	}
	if err := f.Sync(t.Context(), nil); err != nil || fileio.Text(own) != "server = 'https://mine'" {
		t.Errorf("the file has %q: %v", fileio.Text(own), err)
	}
}
