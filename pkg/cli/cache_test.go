package cli

import (
	"strings"
	"testing"

	"imgbuild/pkg/internal/cache"
)

func TestCacheIsShownPrunedAndCleaned(t *testing.T) {
	s := newImageShell(t)
	s.run("cache --json", exitDone, `"kinds": []`)
	build, err := cache.Open()
	s.check(err)
	_, err = build.PutBlob(strings.NewReader("package"), "")
	s.check(err)
	s.run("cache", exitDone, build.Dir(), "blobs")
	s.run("cache clean", exitFailed, "another imgbuild is using the cache")
	s.check(build.Close())

	for _, age := range []string{"soon", "-1h", "-1d", "7"} {
		s.run("cache prune --older-than="+age, exitUsage, "30d")
	}
	s.run("cache clear", exitUsage)
	s.run("cache prune --older-than 1d --json", exitDone, `"kinds": []`)
	s.run("cache clean --json", exitDone, `"kind": "blobs"`)
	s.run("cache --json", exitDone, `"bytes": 0`)
}
