package debian

import (
	"context"
	"debug/elf"
	"fmt"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"time"

	"imgbuild/internal/text/problem"
	"imgbuild/pkg/internal/build/lock"
	"imgbuild/pkg/internal/build/payload"
	"imgbuild/pkg/nodeconfig"
)

// containerdPrograms are for a base that has none.
var containerdPrograms = []string{"/usr/bin/containerd", "/usr/bin/containerd-shim-runc-v2", "/usr/bin/ctr"}

// ResolveParts pins only what another base borrows, and returns the index's date.
func (a *Archive) ResolveParts(ctx context.Context, containerd bool) (lock.Debian, time.Time, error) {
	a.mutex.Lock()
	defer a.mutex.Unlock()
	if err := a.open(ctx); err != nil {
		return lock.Debian{}, time.Time{}, err
	}
	parts, err := a.list(ctx, "download", lentPackages(containerd))
	if err != nil {
		return lock.Debian{}, time.Time{}, err
	}
	date, err := a.date()
	return lock.Debian{Parts: parts}, date, err
}

func lentPackages(containerd bool) []string {
	names := slices.Concat(partPackages, nftPackages)
	if containerd {
		names = append(names, "containerd")
	}
	return names
}

// LentParts is Parts for another base, whose glibc has the version 2.minor. That base has its own keepalived.
func (b *Builder) LentParts(ctx context.Context, role nodeconfig.Role, glibcMinor int) (payload.Parts, error) {
	parts, dir, err := b.containerParts(ctx)
	if err != nil {
		return parts, err
	}
	var programs []string
	if _, lent := find(b.Lock.Debian.Parts, "containerd"); lent {
		programs = containerdPrograms
	}
	if role == nodeconfig.ControlPlane {
		programs = append(slices.Clone(programs), etcdutl)
	}
	parts.Host = map[string]string{}
	for _, program := range programs {
		parts.Host[program] = filepath.Join(dir, program)
		if err := checkGlibc(parts.Host[program], glibcMinor); err != nil {
			return parts, problem.Errorf("the %s from Debian cannot run on %s: %w", program, b.Lock.Distro, err).
				WithRemedy("use an earlier lock, or a newer imgbuild")
		}
	}
	return parts, nil
}

func checkGlibc(program string, minor int) error {
	file, err := elf.Open(program)
	if err != nil {
		return err
	}
	defer file.Close()
	needs, _ := file.DynamicVersionNeeds() // A static program has none.
	for _, library := range needs {
		for _, need := range library.Needs {
			version, _, _ := strings.Cut(strings.TrimPrefix(need.Dep, "GLIBC_2."), ".")
			if needed, err := strconv.Atoi(version); err != nil || needed > minor {
				return fmt.Errorf("it needs %s", need.Dep)
			}
		}
	}
	return nil
}
