package main

import (
	"go/build"
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"testing"

	"imgbuild/internal/testutil/testneed"
)

var testFunction = regexp.MustCompile(`(?m)^func ((?:Test|Benchmark)\w+)\(\w+ \*testing\.[TB]\)`)

// testsWith returns the tests under ci/ that are compiled with these build tags. Those of "make bench" are left out.
func testsWith(t *testing.T, tags ...string) (found []test) {
	context := build.Default
	context.BuildTags = tags
	files, err := filepath.Glob("../*/*_test.go")
	must(t, err)
	for _, file := range files {
		folder := filepath.Base(filepath.Dir(file))
		compiled, err := context.MatchFile(filepath.Split(file))
		must(t, err)
		if !compiled || folder == "bench" {
			continue
		}
		for _, match := range testFunction.FindAllStringSubmatch(read(t, file), -1) {
			found = append(found, test(folder+"/"+match[1]))
		}
	}
	return found
}

func TestEverySlowTestIsInOneGroup(t *testing.T) {
	quick := testsWith(t, "integration")
	want := []test{race}
	for _, one := range testsWith(t, "integration", "e2e") {
		if one == "baddays/TestRehearsal" {
			page := read(t, filepath.Join(testneed.Checkout(t), "docs/guides/rehearsing.md"))
			for _, row := range regexp.MustCompile("(?m)^\\| (`[a-z][^|]*) \\|").FindAllStringSubmatch(page, -1) {
				for scenario := range strings.SplitSeq(strings.ReplaceAll(row[1], "`", ""), ", ") {
					want = append(want, one+"/"+test(scenario))
				}
			}
		} else if !slices.Contains(quick, one) || one.isBenchmark() {
			want = append(want, one)
		}
	}
	for _, g := range groups {
		for _, one := range g.tests {
			if i := slices.Index(want, one); i >= 0 {
				want = slices.Delete(want, i, i+1)
			} else {
				t.Errorf("%s, in the group %s, is listed twice or is no slow test", one, g.name)
			}
		}
	}
	if len(want) > 0 {
		t.Errorf("add these to a group: %q", want)
	}
}

func TestAWrongChoiceIsNamed(t *testing.T) {
	if _, err := choose(groups, []string{"iso", "isos"}, ""); err == nil || !strings.Contains(err.Error(), `no group "isos": use race, build`) {
		t.Errorf("got %v", err)
	}
	if _, err := choose(groups, []string{"iso"}, "TestRestore"); err == nil {
		t.Error("an empty choice passes")
	}
	if chosen, err := choose(groups, nil, "^TestRestore$"); err != nil || len(chosen) != 1 || !slices.Equal(chosen[0].tests, []test{"ha/TestRestore"}) {
		t.Errorf("got %v, %v", chosen, err)
	}
}

func read(t *testing.T, path string) string {
	t.Helper()
	text, err := os.ReadFile(path)
	must(t, err)
	return string(text)
}

func must(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}
