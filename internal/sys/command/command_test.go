package command_test

import (
	"errors"
	"strings"
	"syscall"
	"testing"

	"imgbuild/internal/sys/command"
)

func TestFailureCarriesArgumentsAndTheEndOfTheOutput(t *testing.T) {
	err := command.Run(t.Context(), "sh", "-c", "seq 1000; echo the cause >&2; exit 3")
	if err == nil {
		t.Fatal("no error")
	}
	for _, want := range []string{"sh -c seq 1000", "exit status 3", "1000\n  the cause"} {
		if !strings.Contains(err.Error(), want) {
			t.Errorf("the error lacks %q: %v", want, err)
		}
	}
	if strings.Contains(err.Error(), " 500\n") || errors.Is(err, syscall.ENOSPC) {
		t.Errorf("the error says too much: %v", err)
	}
}

func TestFullDiskIsRecognised(t *testing.T) {
	if err := command.Feed(t.Context(), "data", "env", "LC_ALL=C", "tee", "/dev/full"); !errors.Is(err, syscall.ENOSPC) {
		t.Errorf("got %v", err)
	}
}
