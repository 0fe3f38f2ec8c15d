package debian

import (
	"cmp"
	"context"
	"errors"
	"os/exec"
	"slices"
	"strings"
	"time"

	"imgbuild/pkg/blueprint"
	"imgbuild/pkg/internal/build/lock"
)

// Update takes the newest versions of the named packages, and of those that are built from the same source, as a fix
// is often in a library beside the program. It keeps every other pin, and returns the index's date.
func (a *Archive) Update(ctx context.Context, bp *blueprint.Blueprint, old lock.Debian, names []string) (lock.Debian, time.Time, error) {
	sourceOf, err := a.sourceNames(ctx, old.All())
	if err != nil {
		return old, time.Time{}, err
	}
	held := slices.DeleteFunc(old.All(), func(pkg lock.Package) bool {
		return slices.ContainsFunc(names, func(name string) bool { return sourceOf[name] == sourceOf[pkg.Name] })
	})
	if err := a.download(ctx, held); err != nil {
		return old, time.Time{}, err
	}
	pinned, date, err := a.resolve(ctx, bp, held)
	pinned.CrossTools = old.CrossTools
	return pinned, date, err
}

// sourceNames returns the name of each package's source package.
func (a *Archive) sourceNames(ctx context.Context, packages []lock.Package) (map[string]string, error) {
	a.mutex.Lock()
	defer a.mutex.Unlock()
	if err := a.open(ctx); err != nil {
		return nil, err
	}
	args := []string{"show", "--no-all-versions", "--"}
	for _, pkg := range packages {
		args = append(args, pkg.Name)
	}
	records, err := a.apt(ctx, a.dir, "apt-cache", args...)
	if err != nil {
		return nil, err
	}
	sources := map[string]string{}
	var current string
	for line := range strings.Lines(records) {
		if name, ok := strings.CutPrefix(line, "Package: "); ok {
			current = strings.TrimSpace(name)
		} else if source, ok := strings.CutPrefix(line, "Source: "); ok {
			sources[current], _, _ = strings.Cut(strings.TrimSpace(source), " ")
		}
	}
	for _, pkg := range packages {
		sources[pkg.Name] = cmp.Or(sources[pkg.Name], pkg.Name)
		// A kernel has its version in its name, so the index may no longer know the locked one.
		if isKernel(pkg.Name) {
			sources[pkg.Name] = "linux-image"
		}
	}
	return sources, nil
}

// IsOlder compares two versions by Debian's rules.
func IsOlder(ctx context.Context, version, other string) (bool, error) {
	if version == other {
		return false, nil
	}
	err := hostCommand(ctx, "dpkg", "--compare-versions", version, "lt", other).Run()
	if exit, ok := errors.AsType[*exec.ExitError](err); ok && exit.ExitCode() == 1 {
		return false, nil
	}
	return err == nil, err
}
