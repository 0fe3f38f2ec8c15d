//go:build integration && conformance

package conformance

import (
	"cmp"
	"encoding/json"
	"maps"
	"slices"
	"strings"
	"sync"
	"testing"

	"imgbuild/ci/internal/need"
	"imgbuild/internal/sys/jsonfile"
)

const passed = "passed"

// results are the outcomes of one suite on one pair of images, by the name of each test. They outlast the run.
type results struct {
	path  string
	mutex sync.Mutex

	Commits  []string          `json:"commits"`
	Outcomes map[string]string `json:"outcomes"`
}

// loadResults starts anew if the images differ from those of the last run. With AGAIN=1 it forgets the named tests.
func loadResults(t *testing.T, suite string, names []string) *results {
	var commits []string
	for _, role := range []string{"controlplane", "worker"} {
		var built struct{ Images []struct{ Commit string } }
		must(t, json.Unmarshal([]byte(need.Run(t, "build", "--role", role, "--format=iso", "-o", t.TempDir(), "--json")), &built))
		commits = append(commits, built.Images[0].Commit)
	}
	r := &results{path: need.Kept(t, suite+".json")}
	if jsonfile.Read(r.path, r) != nil || !slices.Equal(r.Commits, commits) {
		r.Commits, r.Outcomes = commits, map[string]string{}
	}
	if *again {
		maps.DeleteFunc(r.Outcomes, func(name, _ string) bool { return slices.Contains(names, name) })
	}
	return r
}

// outcomesIn reads a report in Ginkgo's JSON.
func outcomesIn(report []byte) (map[string]string, error) {
	var suites []struct {
		SpecReports []struct {
			ContainerHierarchyTexts []string
			LeafNodeText, State     string
			Failure                 struct{ Message string }
		}
	}
	if err := json.Unmarshal(report, &suites); err != nil {
		return nil, err
	}
	outcomes := map[string]string{}
	for _, spec := range suites[0].SpecReports {
		if spec.LeafNodeText != "" {
			name := strings.Join(strings.Fields(strings.Join(append(spec.ContainerHierarchyTexts, spec.LeafNodeText), " ")), " ")
			outcomes[name] = strings.TrimSuffix(spec.State+": "+spec.Failure.Message, ": ")
		}
	}
	return outcomes, nil
}

// add stores what a report says of the tests in a batch.
func (r *results) add(report []byte, batch []string) error {
	outcomes, err := outcomesIn(report)
	if err != nil {
		return err
	}
	r.mutex.Lock()
	defer r.mutex.Unlock()
	for _, name := range batch {
		r.Outcomes[name] = outcomes[name]
	}
	return jsonfile.Write(r.path, r, 0o644)
}

// isDue reports whether a test has yet to pass.
func (r *results) isDue(name string, leftOut map[string]string) bool {
	return r.Outcomes[name] != passed && reasonFor(name, leftOut) == ""
}

func (r *results) due(names []string, leftOut map[string]string) []string {
	return slices.DeleteFunc(slices.Clone(names), func(name string) bool { return !r.isDue(name, leftOut) })
}

// reasonFor returns the reason beside the part of a test's name in a table, if it has one.
func reasonFor(name string, table map[string]string) string {
	for part, reason := range table {
		if strings.Contains(name, part) {
			return reason
		}
	}
	return ""
}

// judge fails the test for each of names that has neither passed nor been left out.
func (r *results) judge(t *testing.T, names []string, leftOut map[string]string) {
	var good, left int
	for _, name := range names {
		switch reason := reasonFor(name, leftOut); {
		case reason != "":
			left++
			t.Logf("left out: %s: %s", name, reason)
		case r.Outcomes[name] == passed:
			good++
		default:
			t.Errorf("%s: %.500s", name, cmp.Or(r.Outcomes[name], "it has not run"))
		}
	}
	t.Logf("of %d tests, %d have passed, %d are left out, and %d have not passed", len(names), good, left, len(names)-good-left)
}
