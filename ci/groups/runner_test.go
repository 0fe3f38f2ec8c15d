package main

import (
	"io"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"testing"

	"imgbuild/internal/testutil/testneed"
)

// goTestStandIn notes each test that it is asked for, and answers as go test would.
const goTestStandIn = `name=$(echo "$2" | tr -d '^$'); echo "$name" >>out/ran
case $name in
TestFails) exit 1 ;;
TestSkips) echo "--- SKIP: $name (0s)" ;;
TestGone) echo "no tests to run" ;;
TestEdits) echo edit >>code.go; echo "--- PASS: $name (0s)" ;;
*) echo "--- PASS: $name (0s)" ;;
esac`

func TestARunGoesOnFromTheLastOneOnTheSameTree(t *testing.T) {
	testneed.Programs(t, "git")
	dir, path := t.TempDir(), filepath.Join(t.TempDir(), "results.json")
	must(t, exec.Command("git", "init", dir).Run())
	write := func(name, text string) { must(t, os.WriteFile(filepath.Join(dir, name), []byte(text), 0o644)) }
	write(".gitignore", "/out/")
	var table strings.Builder
	// expectRun returns how many of the tests have not passed.
	expectRun := func(want string, tests ...test) (int, error) {
		t.Helper()
		must(t, os.RemoveAll(filepath.Join(dir, "out")))
		h, err := loadHistory(path)
		must(t, err)
		tree, err := readTree(dir)
		must(t, err)
		chosen := []group{{"all", tests}}
		err = runner{goTest: []string{"sh", "-c", goTestStandIn, "sh"}, dir: dir, tree: tree, history: h, out: io.Discard}.runAll(t.Context(), chosen, false)
		ran, _ := os.ReadFile(filepath.Join(dir, "out/ran"))
		if got := strings.Join(strings.Fields(string(ran)), " "); got != want {
			t.Errorf("it ran %q, want %q", got, want)
		}
		table.Reset()
		return printTable(&table, chosen, h, tree), err
	}

	left, err := expectRun("TestFails TestGood TestSkips TestGone", "a/TestFails", "a/TestGood", "a/TestSkips", "a/TestGone")
	if left != 3 || err != nil ||
		!regexp.MustCompile(`(?s)all +1 of 4 passed.*Fails +FAILED.*Good +passed.*Skips +SKIPPED.*Gone +FAILED`).MatchString(table.String()) {
		t.Errorf("%d are left (%v):%s", left, err, &table)
	}

	write("README.md", "prose changes no result")
	if left, err := expectRun("TestNext/part TestFails", "a/TestFails", "a/TestGood", "a/TestNext/part"); left != 1 || err != nil {
		t.Errorf("%d are left (%v)", left, err)
	}

	write("code.go", "code does")
	left, err = expectRun("TestGood TestEdits", "a/TestGood", "a/TestEdits", "a/TestNext/part")
	if left != 2 || err == nil || !regexp.MustCompile(`TestNext/part +not run +last passed on`).MatchString(table.String()) {
		t.Errorf("after an edit in mid-run %d are left (%v):%s", left, err, &table)
	}
}

func TestWhichEditsCostARun(t *testing.T) {
	for name, want := range map[string][]test{
		"docs/labs.md":              nil,
		"docs/reference/netboot.md": {"rollout/TestA"},
		"ci/lab/qemu_test.go":       {"lab/TestB"},
		"ci/internal/qemu/qemu.go":  {"rollout/TestA", "lab/TestB"},
		"pkg/cli/serve_test.go":     {race},
		"pkg/cli/serve.go":          {race, "rollout/TestA", "lab/TestB"},
	} {
		got := slices.DeleteFunc([]test{race, "rollout/TestA", "lab/TestB"}, func(one test) bool { return !dependsOn(one, name) })
		if !slices.Equal(got, want) {
			t.Errorf("an edit of %s has %q run again, want %q", name, got, want)
		}
	}
}

func TestTwoRunsKeepEachOthersResults(t *testing.T) {
	path := filepath.Join(t.TempDir(), "results.json")
	first, second := &history{path: path}, &history{path: path}
	must(t, first.add(result{Test: "a/TestFirst"}))
	must(t, second.add(result{Test: "a/TestSecond"}))
	if both, err := loadHistory(path); err != nil || len(both.results) != 2 {
		t.Errorf("got %+v, %v", both, err)
	}
}
