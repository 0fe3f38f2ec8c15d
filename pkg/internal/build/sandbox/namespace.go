package sandbox

import (
	"context"
	"os"
	"os/exec"
	"os/user"
	"path/filepath"
	"strconv"
	"strings"
	"syscall"
	"time"

	"golang.org/x/sys/unix"

	"imgbuild/internal/sys/command"
	"imgbuild/internal/text/problem"
)

// idCount covers every owner that a package may use, up to "nobody".
const idCount = 65535

// namespaceRemedy names the script that is installed with this program. It allows namespaces for imgbuild alone.
func namespaceRemedy() string {
	program, _ := os.Executable() // Without it, the path is relative.
	script := filepath.Join(filepath.Dir(program), "../share/imgbuild/load-apparmor-profile")
	return "let imgbuild make user namespaces (on Ubuntu: run 'sudo " + script + "', or 'make image' in a checkout; " +
		"in a container: run it privileged)"
}

func newNamespaces() *syscall.SysProcAttr {
	attr := &syscall.SysProcAttr{
		Cloneflags: unix.CLONE_NEWUSER | unix.CLONE_NEWNS | unix.CLONE_NEWPID |
			unix.CLONE_NEWNET | unix.CLONE_NEWUTS | unix.CLONE_NEWIPC,
		// Ctrl-C reaches the parent alone, which then ends the job.
		Setsid: true,
	}
	if os.Getuid() == 0 {
		identity := []syscall.SysProcIDMap{{Size: idCount + 1}}
		attr.UidMappings, attr.GidMappings, attr.GidMappingsEnableSetgroups = identity, identity, true
		return attr
	}
	// The job starts before mapIDs makes it root, and would lose its capabilities there. It keeps
	// all: a tool that gains one as it starts, as mke2fs would, ignores SOURCE_DATE_EPOCH.
	for capability := uintptr(0); kernelKnows(capability); capability++ {
		attr.AmbientCaps = append(attr.AmbientCaps, capability)
	}
	return attr
}

func kernelKnows(capability uintptr) bool {
	return unix.Prctl(unix.PR_CAPBSET_READ, capability, 0, 0, 0) == nil
}

// mapIDs makes the user root of the namespace, and their subordinate IDs the other owners.
func mapIDs(ctx context.Context, pid int) error {
	if os.Getuid() == 0 {
		return nil
	}
	for _, kind := range []struct {
		program, file string
		own           int
	}{{"newuidmap", "/etc/subuid", os.Getuid()}, {"newgidmap", "/etc/subgid", os.Getgid()}} {
		if _, err := exec.LookPath(kind.program); err != nil {
			return problem.Errorf("%s is not installed", kind.program).WithRemedy("install the package uidmap")
		}
		first, err := subordinateRange(kind.file)
		if err != nil {
			return err
		}
		err = command.Run(ctx, kind.program, strconv.Itoa(pid), "0", strconv.Itoa(kind.own), "1", "1", first, strconv.Itoa(idCount))
		if err != nil {
			return err
		}
	}
	return nil
}

// subordinateRange returns the first ID of a large enough range that file gives the user.
func subordinateRange(file string) (string, error) {
	uid := strconv.Itoa(os.Getuid())
	name := uid
	if account, err := user.LookupId(uid); err == nil {
		name = account.Username
	}
	data, _ := os.ReadFile(file) // a missing file gives no range
	for line := range strings.Lines(string(data)) {
		fields := strings.Split(strings.TrimSpace(line), ":")
		if len(fields) != 3 || (fields[0] != name && fields[0] != uid) {
			continue
		}
		if count, _ := strconv.Atoi(fields[2]); count >= idCount {
			return fields[1], nil
		}
	}
	return "", problem.Errorf("%s gives %s no range of %d IDs", file, name, idCount+1).
		WithRemedy("add an unused one, as in 'sudo usermod --add-subuids 1000000-1065535 --add-subgids 1000000-1065535 %s'", name)
}

var checkJob = Job[struct{}]{Name: "check", Work: func(context.Context, struct{}) error {
	return os.Chown(WorkDir, idCount-1, idCount-1)
}}

func init() { checkJob.Serve() }

// Check starts an empty sandbox. Its error says what this machine lacks to build for an architecture.
func Check(ctx context.Context, arch string) error {
	return checkJob.Run(ctx, Mounts{Arch: arch}, time.Time{}, struct{}{})
}
