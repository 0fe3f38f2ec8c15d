package rpmostree

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"syscall"
	"time"

	"github.com/gofrs/flock"
	"golang.org/x/sys/unix"

	"imgbuild/internal/sys/atomicfile"
	"imgbuild/internal/text/problem"
	"imgbuild/pkg/internal/progress"
)

const (
	// unmountTime is how long osbuild has to tidy up after an interrupt.
	unmountTime = time.Minute
	storeSize   = "30GiB"
	shownLines  = 25
	// secretNote names the source that holds a config, for as long as it may be in the store.
	secretNote = "imgbuild-secret"
)

// CheckOsbuild says what to install, if osbuild is not there or is too old.
func CheckOsbuild() error {
	if _, err := exec.LookPath("osbuild"); err != nil {
		return problem.New("osbuild is not installed, and this base needs it",
			"install the packages osbuild, osbuild-ostree, osbuild-lvm2, osbuild-luks2 and osbuild-depsolve-dnf, or use "+
				"--manifest-only and build elsewhere")
	}
	if err := checkOsbuildVersion(); err != nil {
		return problem.Errorf("%w", err).WithRemedy("install a newer osbuild, as Fedora has, or use --manifest-only and build elsewhere")
	}
	return nil
}

// solverPath is "" without a solver. The variable is that of osbuild's own tools.
func solverPath() string {
	paths := []string{"/usr/libexec/osbuild-depsolve-dnf", "/usr/lib/osbuild/osbuild-depsolve-dnf"}
	if own := os.Getenv("OSBUILD_DEPSOLVE_DNF"); own != "" {
		paths = []string{own}
	}
	for _, path := range paths {
		if unix.Access(path, unix.X_OK) == nil {
			return path
		}
	}
	return ""
}

// CheckSolver says what to do, if osbuild's solver is not there.
func CheckSolver() error {
	if solverPath() == "" {
		return problem.New("osbuild's solver is not installed, so no package can be chosen",
			"install the package osbuild-depsolve-dnf, or give --lock a file that 'imgbuild lock' has written where it is")
	}
	return nil
}

// Run builds a manifest into outputDir. It returns the commit's checksum, unless that came out of the store.
func Run(ctx context.Context, m Manifest, store, outputDir string, display *progress.Display) (commit string, err error) {
	// The lock keeps one build from removing the config of another.
	lock := flock.New(store, flock.SetFlag(os.O_RDONLY))
	defer lock.Close()
	if locked, err := lock.TryLock(); err != nil {
		return "", err
	} else if !locked {
		return "", problem.New("another build is running osbuild on this cache", "wait for it, or set another XDG_CACHE_HOME")
	}
	if err := forgetSecret(store); err != nil {
		return "", err
	}
	if err := atomicfile.Write(filepath.Join(store, secretNote), []byte(m.Secret), 0o600); err != nil {
		return "", err
	}
	defer func() { err = errors.Join(err, forgetSecret(store)) }()

	events, theirs, err := os.Pipe()
	if err != nil {
		return "", err
	}
	defer events.Close()
	// Only what comes before the config is kept.
	command := exec.CommandContext(ctx, "osbuild", "--store", filepath.Join(store, "store"), "--cache-max-size", storeSize, "--output-directory", outputDir,
		"--export", m.Export, "--checkpoint", buildPipeline, "--checkpoint", commitPipeline, "--monitor", "JSONSeqMonitor", "--monitor-fd", "3", "-")
	var said bytes.Buffer
	command.Stdin, command.Stdout, command.Stderr, command.ExtraFiles = bytes.NewReader(m.JSON), &said, &said, []*os.File{theirs}
	// In a group of its own it gets one interrupt, and not a second that would cut its tidying short.
	command.SysProcAttr = &syscall.SysProcAttr{Setpgid: true, Pdeathsig: syscall.SIGINT}
	if os.Geteuid() == 0 { // One that crashes leaves the host's /usr mounted in the store, which is about to be tidied.
		command.SysProcAttr.Unshareflags = syscall.CLONE_NEWNS
	}
	command.Cancel, command.WaitDelay = func() error { return syscall.Kill(-command.Process.Pid, syscall.SIGINT) }, unmountTime
	if err := errors.Join(command.Start(), theirs.Close()); err != nil {
		return "", err
	}
	watch := &monitor{display: display, contexts: map[string]place{}}
	watched := make(chan struct{})
	go func() {
		defer close(watched)
		watch.read(events)
	}()
	err = command.Wait()
	_ = events.SetReadDeadline(time.Now().Add(5 * time.Second)) // A helper that outlives osbuild may hold the pipe.
	<-watched
	switch {
	case ctx.Err() != nil:
		return "", ctx.Err()
	case err == nil:
		return watch.commit, nil
	case watch.failure != "":
		return "", errors.New(watch.failure)
	}
	if os.Geteuid() != 0 {
		err = fmt.Errorf("%w; it needs root", err)
	}
	return "", fmt.Errorf("osbuild has failed (%w):\n%s", err, tail(watch.log+said.String()))
}

// forgetSecret also makes up for a build that was killed.
func forgetSecret(store string) error {
	note := filepath.Join(store, secretNote)
	if checksum, _ := os.ReadFile(note); len(checksum) > 0 {
		if err := os.RemoveAll(filepath.Join(store, "store/sources/org.osbuild.files", filepath.Base(string(checksum)))); err != nil {
			return err
		}
	}
	// Trees that were being built are here, and osbuild leaves them only when it is killed.
	for _, dir := range []string{"store/stage", "store/tmp"} {
		_ = exec.Command("rm", "--recursive", "--force", "--one-file-system", "--", filepath.Join(store, dir)).Run()
	}
	return os.RemoveAll(note)
}
