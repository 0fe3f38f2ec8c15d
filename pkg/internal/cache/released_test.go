package cache

import (
	"crypto/sha256"
	"fmt"
	"os"
	"path/filepath"
	"testing"

	"imgbuild/internal/testutil/released"
)

func TestReleasedExportIsImportedWhole(t *testing.T) {
	c, export := newCache(t), filepath.Join(t.TempDir(), "export")
	must(t, os.WriteFile(export, released.Read(t, "cache-export.tar.zst"), 0o600))
	_, err := c.Import(t.Context(), export)
	must(t, err)
	for _, content := range []string{"a package\n", "a program\n"} {
		if _, found := c.Blob(fmt.Sprintf("%x", sha256.Sum256([]byte(content)))); !found {
			t.Errorf("the cache lacks %q", content)
		}
	}
}
