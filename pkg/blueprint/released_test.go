package blueprint

import (
	"path/filepath"
	"testing"

	"imgbuild/internal/testutil/released"
	"imgbuild/pkg/nodeconfig"
)

func TestReleasedExamplesStillLoad(t *testing.T) {
	paths, _ := filepath.Glob(filepath.Join(released.Copy(t, "blueprints"), "*.toml"))
	if len(paths) == 0 {
		t.Fatal("no blueprint is recorded")
	}
	for _, path := range paths {
		if _, err := Load(nodeconfig.Worker, path); err != nil {
			t.Error(err)
		}
	}
}
