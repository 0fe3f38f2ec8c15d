//go:build e2e

package bench

import (
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"syscall"
	"testing"
	"text/tabwriter"
	"time"

	"imgbuild/ci/internal/need"
)

// samples has one figure for each round.
type samples []float64

func (s samples) median() float64 {
	sorted := slices.Sorted(slices.Values(s))
	return (sorted[(len(s)-1)/2] + sorted[len(s)/2]) / 2
}

func (s samples) sum() (total float64) {
	for _, sample := range s {
		total += sample
	}
	return total
}

// time adds the seconds that work takes. It starts with nothing left for the disk to do.
func (s *samples) time(work func()) {
	syscall.Sync()
	started := time.Now()
	work()
	*s = append(*s, time.Since(started).Seconds())
}

var table strings.Builder

// compare adds a row to the table that ends the run.
func compare(work, unit string, ours, peer samples, peerName string, target float64) {
	ratio := ours.median() / peer.median()
	verdict := "MISSED"
	if ratio <= target {
		verdict = "met"
	}
	fmt.Fprintf(&table, "%s\t%.2f %s\t%.2f %s\t%s\t%.3f\t%g\t%s\n", work, ours.median(), unit, peer.median(), unit, peerName, ratio, target, verdict)
}

func TestMain(m *testing.M) {
	code := m.Run()
	if table.Len() > 0 {
		out := tabwriter.NewWriter(os.Stdout, 0, 0, 2, ' ', 0)
		fmt.Fprint(out, "\nWORK\tIMGBUILD\tPEER\t\tRATIO\tAT MOST\t\n", table.String())
		_ = out.Flush()
	}
	os.Exit(code)
}

func run(b *testing.B, program string, args ...string) string {
	b.Helper()
	return need.Output(b, exec.CommandContext(b.Context(), program, args...))
}

func write(b *testing.B, path, text string) string {
	b.Helper()
	must(b, os.MkdirAll(filepath.Dir(path), 0o755))
	must(b, os.WriteFile(path, []byte(text), 0o644))
	return path
}

func readFile(b *testing.B, path string) []byte {
	b.Helper()
	data, err := os.ReadFile(path)
	must(b, err)
	return data
}

func must(b *testing.B, err error) {
	b.Helper()
	if err != nil {
		b.Fatal(err)
	}
}
