//go:build integration

package upgrade

import (
	"encoding/json"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"strings"
	"testing"

	"imgbuild/ci/internal/need"
	"imgbuild/internal/testutil/testneed"
	"imgbuild/pkg/nodeconfig"
)

const endpoint = "192.168.77.10"

// description is what imgbuild writes beside a commit.
type description struct {
	Version  int              `json:"version"`
	Format   string           `json:"format"`
	Commit   string           `json:"commit"`
	Image    nodeconfig.Image `json:"image"`
	Packages []debianPackage  `json:"packages"`
}

type debianPackage struct {
	Name    string `json:"name"`
	Version string `json:"version"`
}

func describe(t testing.TB, build string) (d description) {
	t.Helper()
	text, err := os.ReadFile(filepath.Join(build, "imgbuild.json"))
	must(t, err)
	must(t, json.Unmarshal(text, &d))
	return d
}

func ostree(t testing.TB, repo string, args ...string) string {
	t.Helper()
	testneed.Programs(t, "ostree")
	return strings.TrimSpace(need.Output(t, exec.Command("ostree", append([]string{"--repo=" + repo}, args...)...)))
}

// commitFiles makes a build's commit one of files, laid over the trees of the other arguments.
func commitFiles(t testing.TB, build string, d description, files map[string][]byte, under ...string) {
	t.Helper()
	tree := t.TempDir()
	must(t, os.Chmod(tree, 0o755))
	for name, data := range files {
		must(t, os.MkdirAll(filepath.Dir(tree+name), 0o755))
		must(t, os.WriteFile(tree+name, data, 0o755))
	}
	d.Commit = ostree(t, build, append(append([]string{"commit", "--orphan", "--fsync=false"}, under...), "--tree=dir="+tree)...)
	text, err := json.Marshal(d)
	must(t, err)
	must(t, os.RemoveAll(filepath.Join(build, "imgbuild.json"))) // It may be a link to another build's.
	must(t, os.WriteFile(filepath.Join(build, "imgbuild.json"), text, 0o644))
}

func must(t testing.TB, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func matches(pattern, text string) bool { return regexp.MustCompile(pattern).MatchString(text) }
