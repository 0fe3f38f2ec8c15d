package codedigest

import (
	_ "embed"
	"strings"
	"testing"
	"testing/fstest"
)

const stageSource = `package stage

import (
	"embed"

	"imgbuild/helper"
	"imgbuild/unread"
)

const (
	first = iota
	mode
)

var (
	//go:embed files/used
	used embed.FS
	//go:embed files/other
	other embed.FS
	table = map[int]string{mode: "in the table"}
)

func init() { table[7] = "from init" }

type writer struct{ unrelated int }

func (w *writer) Write() string { return "in a method" }

// work has a comment.
func work() {
	_ = writer{unrelated: 1}
	unrelated := writer{}
	helper.Do(&unrelated, used, table)
}

func unrelated() { unread.Do("unrelated") }
`

// digestAfter digests a program in which one text is replaced, in the names and contents of all files.
func digestAfter(t *testing.T, root, old, replacement string) (string, error) {
	t.Helper()
	code := Code{}
	for importPath, files := range map[string]map[string]string{
		"imgbuild/stage": {"stage.go": stageSource, "files/used/a": "used data", "files/other/a": "other data"},
		"imgbuild/helper": {"helper.go": "package helper\nfunc Do() { deep() }\nfunc Idle() { print(`idle`) }",
			"deep.go": "package helper\nfunc deep() { print(`far away`) }"},
	} {
		edited := fstest.MapFS{}
		for name, text := range files {
			edited[strings.ReplaceAll(name, old, replacement)] = &fstest.MapFile{Data: []byte(strings.ReplaceAll(text, old, replacement))}
		}
		var err error
		if code[importPath], err = parse(edited); err != nil {
			t.Fatal(err)
		}
	}
	return code.digest(symbol{"imgbuild/stage", root})
}

func TestDigestChangesWithWhatTheRootReaches(t *testing.T) {
	before, err := digestAfter(t, "work", "", "")
	if err != nil {
		t.Fatal(err)
	}
	for _, edit := range []struct {
		old, replacement string
		changes          bool
	}{
		{"far away", "edited", true},
		{"in a method", "edited", true},
		{"in the table", "edited", true},
		{"from init", "edited", true},
		{"used data", "edited", true},
		{"first = iota", "zeroth = iota\nfirst", true},
		{"stage.go", "renamed.go", false},
		{"imgbuild/unread", "imgbuild/moved/unread", false},
		{"has a comment", "edited", false},
		{"other data", "edited", false},
		{"`idle`", "`edited`", false},
		{`"unrelated"`, `"edited"`, false},
	} {
		after, err := digestAfter(t, "work", edit.old, edit.replacement)
		if err != nil || (after != before) != edit.changes {
			t.Errorf("after an edit of %s, the digest has changed: %v (%v)", edit.old, after != before, err)
		}
	}
}

func TestCodeThatCannotBeCoveredIsRefused(t *testing.T) {
	for root, want := range map[string]string{"unrelated": "uses imgbuild/unread.Do", "work.func1": "does not declare"} {
		if _, err := digestAfter(t, root, "", ""); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("%s: %v", root, err)
		}
	}
	if _, err := digestAfter(t, "work", "files/used/a", "elsewhere"); err == nil || !strings.Contains(err.Error(), "uses files/used") {
		t.Errorf("without an embedded file: %v", err)
	}
}
