//go:build integration

package builder

import (
	"bytes"
	"encoding/json"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"imgbuild/ci/internal/need"
)

func TestLockedPackageThatTheMirrorLacksNamesTheRemedy(t *testing.T) {
	lock, out := filepath.Join(t.TempDir(), "test.lock"), t.TempDir()
	var pinned struct {
		Debian struct {
			Kernel []struct{ Name, Version, SHA256 string }
		}
	}
	must(t, json.Unmarshal([]byte(need.Run(t, "lock", "--lock", lock, "--json")), &pinned))
	kernel := pinned.Debian.Kernel[0]
	older := strings.NewReplacer(`"`+kernel.Version+`"`, `"0.1-1"`, kernel.SHA256, strings.Repeat("0", 64)).Replace(string(readFile(t, lock)))
	must(t, os.WriteFile(lock, []byte(older), 0o644))

	wantFailure(t, build(t, out, "--lock", lock), "the mirror no longer has the locked", kernel.Name+" 0.1-1", "imgbuild lock --update", "imgbuild cache import")
	wantEmpty(t, out)
	if !bytes.Equal(readFile(t, lock), []byte(older)) {
		t.Error("the lock was changed")
	}
}

// 'lock' fetches whatever the cache lacks of all that a build takes from outside.
func TestImportedCacheNeedsNoNetwork(t *testing.T) {
	need.Root(t)
	lock, export := filepath.Join(t.TempDir(), "test.lock"), filepath.Join(t.TempDir(), "downloads.tar.zst")
	need.Run(t, "lock", "--lock", lock)
	need.Run(t, "cache", "export", "--lock", lock, export)
	t.Setenv("XDG_CACHE_HOME", t.TempDir())
	need.Output(t, offline(t, "cache", "import", export))
	need.Output(t, offline(t, "lock", "--lock", lock))
}
