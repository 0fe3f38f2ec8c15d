// Package command runs outside programs, so that a failure tells what ran and what it said.
package command

import (
	"bytes"
	"context"
	"fmt"
	"os/exec"
	"path/filepath"
	"strings"
	"syscall"
)

// How much of a failed command its error carries.
const (
	shownLines     = 25
	shownLineBytes = 400
)

// Run runs a program and drops its output unless it fails.
func Run(ctx context.Context, program string, args ...string) error {
	_, err := Output(exec.CommandContext(ctx, program, args...))
	return err
}

// Feed is Run with input on the program's standard input.
func Feed(ctx context.Context, input, program string, args ...string) error {
	cmd := exec.CommandContext(ctx, program, args...)
	cmd.Stdin = strings.NewReader(input)
	_, err := Output(cmd)
	return err
}

// Output runs cmd and returns its standard output.
func Output(cmd *exec.Cmd) (string, error) {
	var stdout, stderr bytes.Buffer
	cmd.Stdout, cmd.Stderr = &stdout, &stderr
	if err := cmd.Run(); err != nil {
		return "", &failure{args: cmd.Args, cause: err, output: stdout.String() + stderr.String()}
	}
	return stdout.String(), nil
}

type failure struct {
	args   []string
	cause  error
	output string
}

func (f *failure) Error() string {
	args := shorten(strings.Join(f.args[1:], " "))
	lines := strings.Split(strings.TrimSpace(f.output), "\n")
	lines = lines[max(0, len(lines)-shownLines):]
	for index, line := range lines {
		lines[index] = shorten(line)
	}
	return strings.TrimSpace(fmt.Sprintf("%s %s: %v\n  %s", filepath.Base(f.args[0]), args, f.cause, strings.Join(lines, "\n  ")))
}

func shorten(line string) string {
	if len(line) > shownLineBytes {
		return line[:shownLineBytes] + "..."
	}
	return line
}

// Unwrap lets callers see a full disk in a program's failure as they do in their own.
func (f *failure) Unwrap() []error {
	if strings.Contains(f.output, "No space left on device") {
		return []error{f.cause, syscall.ENOSPC}
	}
	return []error{f.cause}
}
