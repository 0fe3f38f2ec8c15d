package main

import (
	"context"
	"errors"
	"fmt"
	"io"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"syscall"
	"time"
)

const logDir = "out/e2e"

// runner runs tests in the checkout in dir, which has the files of tree.
type runner struct {
	goTest  []string
	dir     string
	tree    tree
	history *history
	out     io.Writer
}

// runAll leaves the tests that failed last time for the end, so that they hold up no others.
func (r runner) runAll(ctx context.Context, chosen []group, again bool) error {
	var due, unsuccessful []test
	for _, g := range chosen {
		for _, t := range g.tests {
			switch last := r.history.on(r.tree, t).Outcome; {
			case last == "" || again:
				due = append(due, t)
			case last != passed:
				unsuccessful = append(unsuccessful, t)
			}
		}
	}
	due = append(due, unsuccessful...)
	for i, t := range due {
		fmt.Fprintf(r.out, "[%d/%d] %s, logged in %s\n", i+1, len(due), t, logOf(t))
		result, err := r.runOne(ctx, t)
		if err != nil {
			return err
		}
		if err := r.history.add(result); err != nil {
			return err
		}
		fmt.Fprintf(r.out, "        %s after %s\n", result.Outcome, result.duration())
	}
	return nil
}

func logOf(t test) string {
	return filepath.Join(logDir, strings.ReplaceAll(string(t), "/", ".")+".log")
}

// runOne returns an error for a run that says nothing about the tree.
func (r runner) runOne(ctx context.Context, t test) (result, error) {
	path := filepath.Join(r.dir, logOf(t))
	if err := os.MkdirAll(filepath.Dir(path), 0o755); err != nil {
		return result{}, err
	}
	log, err := os.Create(path)
	if err != nil {
		return result{}, err
	}
	defer log.Close()
	args := r.commandOf(t)
	process := exec.CommandContext(ctx, args[0], args[1:]...)
	process.Dir, process.Stdout, process.Stderr = r.dir, log, log
	// It stays in our process group, where sudo can ask for a password and Ctrl-C reaches the test itself.
	process.Cancel = func() error { return process.Process.Signal(syscall.SIGTERM) }
	began := time.Now()
	runErr := process.Run()
	if ctx.Err() != nil {
		return result{}, errors.New("interrupted")
	}
	now, err := readTree(r.dir)
	if err != nil {
		return result{}, err
	}
	digest := r.tree.digestFor(t)
	if now.digestFor(t) != digest {
		return result{}, fmt.Errorf("the source changed while %s ran, so its result does not count: run the tests in a clone of their own", t)
	}
	said, err := os.ReadFile(path)
	return result{Test: t, Tree: digest, Outcome: judge(t, runErr, said), Seconds: int(time.Since(began).Seconds()), Ended: time.Now()}, err
}

func (r runner) commandOf(t test) []string {
	if t == race {
		return []string{"make", "race"}
	}
	pattern := "^" + strings.ReplaceAll(regexp.QuoteMeta(t.name()), "/", "$/^") + "$"
	choice := []string{"-run", pattern}
	if t.isBenchmark() {
		choice = []string{"-run", "^$", "-bench", pattern, "-benchtime", "1x"}
	}
	// A test that is too slow for its group still gets to its result, and the table shows the excess.
	return slices.Concat(r.goTest, choice, []string{"-timeout", (3 * groupLimit).String(), "./ci/" + t.folder()})
}

var skipLine = regexp.MustCompile(`(?m)^\s*--- SKIP: `)

// judge does not go by the exit code alone, which is also 0 when a test skips or no test has the name.
func judge(t test, runErr error, said []byte) outcome {
	proof := `--- PASS: ` + regexp.QuoteMeta(t.name()) + ` \(`
	if t.isBenchmark() {
		proof = `(?m)^` + regexp.QuoteMeta(t.name()) + `\b`
	}
	switch {
	case runErr != nil:
		return failed
	case skipLine.Match(said):
		return skipped
	case t != race && !regexp.MustCompile(proof).Match(said):
		return failed
	}
	return passed
}
