package local

import (
	"context"
	"fmt"
	"os"
	"slices"
	"strconv"
	"strings"
	"syscall"
	"time"

	"imgbuild/internal/text/problem"
	"imgbuild/pkg/internal/vm"
)

// tagVariable holds the tag, in the environment of a machine's process. No other user can read
// it there, and so no other user's process is taken for ours.
const tagVariable = "IMGBUILD_MACHINE"

const (
	// gracePeriod lets a keeper tidy up after its node.
	gracePeriod = 20 * time.Second
	endTimeout  = time.Minute
)

type process struct {
	vm.Machine
	pid int
}

func tagOf(owner vm.Owner, pid int) (vm.Machine, bool) {
	environment, _ := os.ReadFile(fmt.Sprintf("/proc/%d/environ", pid)) // It is another user's, or has ended.
	for entry := range strings.SplitSeq(string(environment), "\x00") {
		if tag, found := strings.CutPrefix(entry, tagVariable+"="); found {
			return owner.Owns(tag)
		}
	}
	return vm.Machine{}, false
}

func findProcesses(owner vm.Owner) (found []process) {
	entries, _ := os.ReadDir("/proc")
	for _, entry := range entries {
		if pid, err := strconv.Atoi(entry.Name()); err == nil {
			if m, owned := tagOf(owner, pid); owned {
				found = append(found, process{m, pid})
			}
		}
	}
	return found
}

// endProcesses returns once the chosen machines have no process.
func endProcesses(ctx context.Context, owner vm.Owner, chosen func(name string) bool) error {
	for start := time.Now(); ctx.Err() == nil; time.Sleep(50 * time.Millisecond) {
		left := slices.DeleteFunc(findProcesses(owner), func(p process) bool { return !chosen(p.Name) })
		signal := syscall.SIGTERM
		switch waited := time.Since(start); {
		case len(left) == 0:
			return nil
		case waited > endTimeout:
			return problem.Errorf("the process %d of %s does not end", left[0].pid, left[0].Name).WithRemedy("try again")
		case waited > gracePeriod:
			signal = syscall.SIGKILL
		}
		for _, p := range left {
			// The handle keeps to one process, so a second look at the tag rules out a reused ID.
			handle, _ := os.FindProcess(p.pid) // On Linux it never fails.
			if _, owned := tagOf(owner, p.pid); owned {
				_ = handle.Signal(signal) // It may have ended.
			}
			_ = handle.Release()
		}
	}
	return ctx.Err()
}
