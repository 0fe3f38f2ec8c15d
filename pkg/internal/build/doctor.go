package build

import (
	"context"
	"fmt"

	"golang.org/x/sys/unix"

	"imgbuild/internal/osimage/cpuarch"
	"imgbuild/internal/text/problem"
	"imgbuild/pkg/internal/build/debian"
	"imgbuild/pkg/internal/build/rpmostree"
	"imgbuild/pkg/internal/build/sandbox"
	"imgbuild/pkg/internal/cache"
)

// What a first build of one role takes, with some room.
const (
	gigabyte     = 1 << 30
	neededSpace  = 5 * gigabyte
	neededMemory = 3 * gigabyte
)

// Finding is the result of one of Doctor's checks.
type Finding struct {
	Check string `json:"check"`
	OK    bool   `json:"ok"`
	// Detail is what was found and, if that is not enough, what to do.
	Detail string `json:"detail"`
}

// Doctor checks that this machine can build. It uses no network.
func Doctor(ctx context.Context) []Finding {
	return examine([]hostCheck{
		{"programs", func() (string, error) { return "apt, dpkg and tar", debian.CheckPrograms() }},
		{"archive key", func() (string, error) { return "Debian 13's signature can be verified", debian.CheckKeyring() }},
		{"guest programs", func() (string, error) {
			dir, err := findGuests(cpuarch.Host)
			return dir.Folder, err
		}},
		{"user namespaces", func() (string, error) { return "a build sandbox starts", sandbox.Check(ctx, cpuarch.Host) }},
		{"cache", checkCache},
		{"memory", checkMemory},
	})
}

// DoctorRPM checks what an RPM base needs beyond that.
func DoctorRPM() []Finding {
	return examine([]hostCheck{
		{"osbuild library", func() (string, error) { return "is built in", rpmostree.CheckBuiltIn() }},
		{"solver", func() (string, error) { return "is installed", rpmostree.CheckSolver() }},
		{"osbuild", func() (string, error) { return "is installed, and new enough", rpmostree.CheckOsbuild() }},
	})
}

type hostCheck struct {
	name string
	run  func() (string, error)
}

func examine(checks []hostCheck) (findings []Finding) {
	for _, check := range checks {
		detail, err := check.run()
		if err != nil {
			detail = err.Error()
		}
		findings = append(findings, Finding{Check: check.name, OK: err == nil, Detail: detail})
	}
	return findings
}

func checkCache() (string, error) {
	store, err := cache.Open()
	if err != nil {
		return "", err
	}
	defer store.Close()
	var stat unix.Statfs_t
	if err := unix.Statfs(store.Dir(), &stat); err != nil {
		return "", err
	}
	free := stat.Bavail * uint64(stat.Bsize)
	detail := fmt.Sprintf("%s has %.1f GB free", store.Dir(), float64(free)/gigabyte)
	if free < neededSpace {
		return "", problem.Errorf("%s, and a first build needs %d", detail, neededSpace/gigabyte).WithRemedy("free some, or set XDG_CACHE_HOME")
	}
	return detail, nil
}

func checkMemory() (string, error) {
	var info unix.Sysinfo_t
	if err := unix.Sysinfo(&info); err != nil {
		return "", err
	}
	total := (info.Totalram + info.Totalswap) * uint64(info.Unit)
	detail := fmt.Sprintf("%.1f GB, swap included", float64(total)/gigabyte)
	if total < neededMemory {
		return "", problem.Errorf("%s, and a build needs %d as it holds the OS in memory", detail, neededMemory/gigabyte).WithRemedy("add swap")
	}
	return detail, nil
}
