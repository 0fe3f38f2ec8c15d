package diagnosis

import (
	"errors"
	"fmt"
	"io/fs"
	"syscall"
	"testing"

	"imgbuild/internal/text/problem"
)

func TestARemedyComesOnlyFromAProblem(t *testing.T) {
	full := &fs.PathError{Op: "write", Path: "/var/x", Err: syscall.ENOSPC}
	withRemedy := problem.Errorf("cannot save (%w)", full).WithRemedy("free %d MiB", 5)
	for err, want := range map[error]Diagnosis{
		full:                                     {Agent, "write /var/x: no space left on device", "see the log"},
		fmt.Errorf("state: %w", withRemedy):      {Agent, "state: cannot save (write /var/x: no space left on device)", "free 5 MiB"},
		problem.At("a.toml", 3, "k", withRemedy): {Agent, "a.toml:3: k: cannot save (write /var/x: no space left on device)", "free 5 MiB"},
	} {
		if got := FromError(Agent, err, "see the log"); got != want {
			t.Errorf("got %+v, want %+v", got, want)
		}
		if !errors.Is(err, syscall.ENOSPC) {
			t.Errorf("%v has lost its cause", err)
		}
	}
}
