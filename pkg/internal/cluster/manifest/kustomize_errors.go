package manifest

import (
	"bytes"
	"fmt"
	"path/filepath"
	"regexp"
	"slices"
	"strings"

	"imgbuild/internal/text/problem"
)

// kustomizeMistakes are the common ones, by kustomize's own words. The first that matches counts.
var kustomizeMistakes = []struct {
	words         *regexp.Regexp
	cause, remedy string
}{
	{regexp.MustCompile(`unknown field "(\w+)"`), "a kustomization has no key %s", "check its spelling and its indentation"},
	{regexp.MustCompile(`lstat ([^:]+): no such file`), "its input %s does not exist", "correct the path, or take it off the list"},
	{regexp.MustCompile(`security; file '([^']+)' is not in or below`), "its input %s is outside its folder", "move that file, or name a folder that has its own kustomization"},
	// The rest of this message quotes the line, which may be a password.
	{regexp.MustCompile(`(?s)loading KV pairs.*?(literal|env|file) source`), "a generator cannot read its %s source", "write KEY=VALUE, and save files as UTF-8"},
}

// explain gives kustomize's error the line of the kustomization that has caused it, where that can be told.
func (d *watchedDisk) explain(file string, err error) error {
	said := err.Error()
	for _, mistake := range kustomizeMistakes {
		match := mistake.words.FindStringSubmatch(said)
		if match == nil {
			continue
		}
		p := problem.Problem{File: file, Cause: fmt.Sprintf(mistake.cause, match[1]), Remedy: mistake.remedy}
		for _, read := range slices.Backward(d.read) {
			if before, _, found := bytes.Cut(read.text, []byte(filepath.Base(match[1]))); found {
				p.Line = 1 + bytes.Count(before, []byte("\n"))
				if read.path != d.read[0].path {
					p.File = read.path
				}
				break
			}
		}
		return p
	}
	// What follows these may be the content of an object.
	if end := strings.IndexAny(said, "{[\n\""); end >= 0 {
		said = said[:end] + "..."
	}
	return problem.Problem{File: file, Cause: fmt.Sprintf("it cannot be rendered (%.600s)", said), Remedy: "'kubectl kustomize' on its folder says more"}
}
