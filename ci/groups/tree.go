package main

import (
	"crypto/sha256"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"os/exec"
	"path"
	"path/filepath"
	"slices"
	"strings"

	"imgbuild/internal/sys/command"
)

// tree holds the files of a checkout as they were when it was read, committed or not.
type tree []sourceFile

type sourceFile struct {
	name string
	sum  [sha256.Size]byte
}

func readTree(dir string) (files tree, err error) {
	list, err := command.Output(exec.Command("git", "-C", dir, "ls-files", "-z", "--cached", "--others", "--exclude-standard"))
	if err != nil {
		return nil, err
	}
	names := strings.FieldsFunc(list, func(r rune) bool { return r == 0 })
	slices.Sort(names)
	for _, name := range names {
		content, err := os.ReadFile(filepath.Join(dir, name))
		if errors.Is(err, fs.ErrNotExist) {
			continue // It was deleted, and git has not been told.
		}
		if err != nil {
			return nil, err
		}
		files = append(files, sourceFile{name, sha256.Sum256(content)})
	}
	return files, nil
}

// digestFor names the files that a test's result depends on.
func (files tree) digestFor(t test) string {
	sum := sha256.New()
	for _, file := range files {
		if dependsOn(t, file.name) {
			fmt.Fprintf(sum, "%q %x\n", file.name, file.sum)
		}
	}
	return fmt.Sprintf("%x", sum.Sum(nil)[:6])
}

// dependsOn leaves out the manual and other packages' tests, so that an edit of those costs no run.
func dependsOn(t test, name string) bool {
	switch {
	case name == "README.md", name == "CHANGELOG.md", name == "CONTRIBUTING.md", strings.HasPrefix(name, "docs/"):
		return name == "docs/reference/netboot.md" && t.folder() == "rollout" // Its dnsmasq lines are tested.
	case t == race:
		return !strings.HasPrefix(name, "ci/") || path.Dir(name) == "ci/groups"
	case strings.HasSuffix(name, "_test.go"):
		return path.Dir(name) == "ci/"+t.folder()
	}
	return path.Dir(name) != "ci/groups"
}
