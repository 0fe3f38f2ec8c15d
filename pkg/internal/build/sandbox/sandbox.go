// Package sandbox runs a part of a build as root of a user namespace, with the tools tree
// as its system and no network.
//
// The work is Go code of this same program, started again. It unpacks trees in memory, so
// that files of other owners never reach the user's disk and nothing is left to clean up,
// however the build ends.
package sandbox

import (
	"bytes"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"strings"
	"syscall"
	"time"

	"imgbuild/internal/osimage/cpuarch"
	"imgbuild/internal/text/problem"
)

// Folders that the work sees.
const (
	// InputDir holds Mounts.Inputs, read-only, by name.
	InputDir = "/in"
	// OutputDir is Mounts.Output.
	OutputDir = "/out"
	// WorkDir is empty, in memory, and gone afterwards.
	WorkDir = "/work"
)

const (
	namePrefix = "imgbuild-sandbox-"
	exitNoRoom = 28
)

// Mounts is all that the work can see of the host.
type Mounts struct {
	Tools  string
	Inputs map[string]string
	Output string
	// Arch is the architecture of the programs that the work runs beside the tools, if it runs any.
	Arch string
}

type request[T any] struct {
	Mounts Mounts
	Epoch  int64
	Input  T
}

// Job is work that runs in a sandbox. Input crosses over as JSON.
type Job[T any] struct {
	Name string
	Work func(ctx context.Context, input T) error
}

// Run does the job and waits for it. Tools that honour SOURCE_DATE_EPOCH see now as the time.
func (j Job[T]) Run(ctx context.Context, mounts Mounts, now time.Time, input T) error {
	cmd := exec.CommandContext(ctx, "/proc/self/exe")
	cmd.Args = []string{namePrefix + j.Name}
	cmd.Env = []string{}
	cmd.SysProcAttr = newNamespaces()
	var report bytes.Buffer
	cmd.Stdout, cmd.Stderr = &report, &report
	// The pipe stays open while the job runs: its end tells the job that we died.
	requests, err := cmd.StdinPipe()
	if err != nil {
		return err
	}
	if err := cmd.Start(); err != nil {
		return fmt.Errorf("cannot make a user namespace (%w): %s", errors.Unwrap(err), namespaceRemedy())
	}
	if err := mapIDs(ctx, cmd.Process.Pid); err != nil {
		_ = cmd.Process.Kill()
		_ = cmd.Wait()
		return err
	}
	// If the job is dead already, Wait says why.
	_ = json.NewEncoder(requests).Encode(request[T]{Mounts: mounts, Epoch: now.Unix(), Input: input})

	err = cmd.Wait()
	text := strings.TrimSpace(report.String())
	switch {
	case err == nil:
		return nil
	case ctx.Err() != nil:
		return ctx.Err()
	case cmd.ProcessState.ExitCode() == exitNoRoom:
		return fmt.Errorf("%s\n%w", text, syscall.ENOSPC)
	case text == "":
		return problem.Errorf("the %s step died (%w)", j.Name, err).WithRemedy("if it was killed, the machine may be short of memory")
	default:
		return errors.New(text)
	}
}

// Serve does the job and exits if this process was started by Run, and else returns at
// once. Call it from init, so that it works in any program that imports the job.
func (j Job[T]) Serve() {
	if os.Args[0] != namePrefix+j.Name {
		return
	}
	err := j.serve()
	if err == nil {
		os.Exit(0)
	}
	fmt.Fprintln(os.Stderr, err)
	if errors.Is(err, syscall.ENOSPC) {
		os.Exit(exitNoRoom)
	}
	os.Exit(1)
}

func (j Job[T]) serve() error {
	var req request[T]
	if err := json.NewDecoder(os.Stdin).Decode(&req); err != nil {
		return err
	}
	go exitWithParent()
	remedy := namespaceRemedy() // The sandbox hides where this program is.
	arch := req.Mounts.Arch
	foreign := arch != "" && arch != cpuarch.Host
	hostHelps := foreign && hostEmulates(arch)
	if err := enter(req.Mounts); err != nil {
		return fmt.Errorf("cannot set up the build sandbox (%w): %s", err, remedy)
	}
	if err := setEnvironment(req.Epoch); err != nil {
		return err
	}
	if foreign {
		if err := emulate(arch, req.Mounts.Tools != ""); err != nil && !hostHelps {
			return err
		}
	}
	return j.Work(context.Background(), req.Input)
}

// exitWithParent ends the sandbox: when the first process of a PID namespace exits, the
// kernel kills the others.
func exitWithParent() {
	for buffer := make([]byte, 1); ; {
		if _, err := os.Stdin.Read(buffer); err != nil {
			os.Exit(1)
		}
	}
}

func setEnvironment(epoch int64) error {
	syscall.Umask(0o022)
	return errors.Join(
		os.Setenv("PATH", "/usr/sbin:/usr/bin"),
		os.Setenv("HOME", "/tmp"),
		os.Setenv("LC_ALL", "C.UTF-8"),
		os.Setenv("TZ", "UTC"),
		os.Setenv("SOURCE_DATE_EPOCH", fmt.Sprint(epoch)),
	)
}
