//go:build integration && conformance

package conformance

import (
	"cmp"
	"errors"
	"maps"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"testing"

	"imgbuild/ci/internal/need"
	"imgbuild/internal/testutil/testneed"
)

// batchSize is how many tests one run of a suite's program takes. An interruption loses the batches under way.
const batchSize = 8

// listTests returns the names of those that a suite's program would run with these flags.
func listTests(t *testing.T, program string, flags ...string) []string {
	report := t.TempDir() + "/report.json"
	need.Output(t, exec.Command(tool(t, program), append(flags, "--ginkgo.dry-run", "--ginkgo.json-report="+report)...))
	listed, err := outcomesIn([]byte(read(t, report)))
	must(t, err)
	maps.DeleteFunc(listed, func(_, outcome string) bool { return outcome != passed })
	return slices.Sorted(maps.Keys(listed))
}

// deal puts neighbours into different batches, as the slow tests stand together.
func deal(names []string) [][]string {
	batches := make([][]string, (len(names)+batchSize-1)/batchSize)
	for i, name := range names {
		batches[i%len(batches)] = append(batches[i%len(batches)], name)
	}
	return batches
}

// ginkgoFlags make a suite's program run one batch. They hold no apostrophe.
func ginkgoFlags(batch []string, report string) []string {
	flags := []string{"--ginkgo.no-color", "--ginkgo.silence-skips", "--ginkgo.poll-progress-after=6m", "--ginkgo.json-report=" + report}
	for _, name := range batch {
		flags = append(flags, "--ginkgo.focus="+strings.NewReplacer(" ", " +", "'", `\x27`).Replace(regexp.QuoteMeta(name))+"$")
	}
	return flags
}

// newLog returns the file for one batch's output.
func newLog(t *testing.T) (*os.File, error) {
	logs := filepath.Join(testneed.Checkout(t), "out/conformance")
	if err := os.MkdirAll(logs, 0o755); err != nil {
		return nil, err
	}
	return os.CreateTemp(logs, "*.log")
}

func logBatch(t *testing.T, batch []string, outcome error, log *os.File) {
	t.Logf("%d tests from %.70s...: %v, logged in %s", len(batch), batch[0], cmp.Or(outcome, errors.New(passed)), log.Name())
}
