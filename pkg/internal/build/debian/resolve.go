package debian

import (
	"context"
	"errors"
	"fmt"
	"net/url"
	"os/exec"
	"path"
	"slices"
	"strconv"
	"strings"
	"time"

	"imgbuild/internal/text/problem"
	"imgbuild/pkg/blueprint"
	"imgbuild/pkg/internal/build/lock"
)

// Selection returns the packages that this release asks for by itself.
func Selection(name string) []string {
	arch := architectures[name]
	return slices.Concat(toolPackages, systemPackages, initramfsPackages, controlPlanePackages, firmwarePackages, netbootPackages, partPackages, nftPackages,
		sealedPackages, signingPackages, arch.bootLoaders, arch.microcode, arch.boards)
}

// Resolve pins the base's and the blueprint's packages, and returns the index's date.
func (a *Archive) Resolve(ctx context.Context, bp *blueprint.Blueprint) (lock.Debian, time.Time, error) {
	return a.resolve(ctx, bp, nil)
}

// resolve takes no other version of a package that is held. Those must be in the cache.
func (a *Archive) resolve(ctx context.Context, bp *blueprint.Blueprint, held []lock.Package) (lock.Debian, time.Time, error) {
	a.mutex.Lock()
	defer a.mutex.Unlock()
	if err := a.open(ctx); err != nil {
		return lock.Debian{}, time.Time{}, err
	}
	wanted, err := a.choose(ctx, bp, held)
	if err != nil {
		return lock.Debian{}, time.Time{}, err
	}
	var holding []string
	if len(held) > 0 {
		holding, err = a.holdPins(ctx, held)
	}
	list := func(verb string, requests ...string) (packages []lock.Package) {
		if err != nil {
			return nil
		}
		if verb == "download" {
			packages, err = a.listAlone(ctx, requests, held)
		} else {
			packages, err = a.list(ctx, verb, requests, holding...)
		}
		if refused := errors.As(err, new(*exec.ExitError)); refused && len(held) > 0 {
			err = fmt.Errorf("%w\n%w", ErrPinsInTheWay, err)
		} else if refused {
			err = fmt.Errorf("the packages cannot be installed together: change the blueprint's packages\n%w", err)
		}
		return packages
	}
	pinned := selectPackages(architectures[a.Arch], wanted, list)
	if len(held) == 0 && errors.As(err, new(*exec.ExitError)) {
		if named := a.explainConflict(ctx, bp, wanted); named != nil {
			return pinned, time.Time{}, named
		}
	}
	if index := slices.IndexFunc(pinned.System, func(pkg lock.Package) bool { return isKernel(pkg.Name) }); index >= 0 {
		return pinned, time.Time{}, problem.Errorf("the blueprint's packages bring %s, and the image has its own kernel", pinned.System[index].Name).
			WithRemedy("remove that package")
	}
	date, dateErr := a.date()
	return pinned, date, errors.Join(err, dateErr)
}

// selectPackages fills the sets of a lock. list is apt: "install" adds dependencies and "download" does not.
func selectPackages(arch architecture, wanted []string, list func(verb string, requests ...string) []lock.Package) lock.Debian {
	system := slices.Concat(basePackages(wanted), wanted)
	pinned := lock.Debian{
		System:       list("install", system...),
		Initramfs:    slices.Concat(list("install", slices.Concat(system, initramfsPackages)...), list("download", arch.microcode...)),
		Tools:        slices.Concat(list("install", toolPackages...), list("download", arch.bootLoaders...)),
		Kernel:       list("install", arch.kernel),
		Parts:        list("download", partPackages...),
		Firmware:     list("download", firmwarePackages...),
		Netboot:      list("download", netbootPackages...),
		ControlPlane: list("install", slices.Concat(system, controlPlanePackages)...),
		Boards:       list("download", arch.boards...),
	}
	if arch.sealable {
		pinned.Sealed = list("install", slices.Concat(system, sealedPackages)...)
		pinned.Signing = list("install", slices.Concat(toolPackages, signingPackages)...)
	}
	inSystem := func(pkg lock.Package) bool { return slices.Contains(pinned.System, pkg) }
	pinned.Initramfs = slices.DeleteFunc(pinned.Initramfs, inSystem)
	pinned.ControlPlane = slices.DeleteFunc(pinned.ControlPlane, inSystem)
	pinned.Sealed = slices.DeleteFunc(pinned.Sealed, inSystem)
	pinned.Signing = slices.DeleteFunc(pinned.Signing, func(pkg lock.Package) bool { return slices.Contains(pinned.Tools, pkg) })
	// The kernel's dependencies would make an initramfs and a boot menu of their own.
	pinned.Kernel = slices.DeleteFunc(pinned.Kernel, func(pkg lock.Package) bool { return !isKernel(pkg.Name) })
	return pinned
}

func isKernel(name string) bool { return strings.HasPrefix(name, "linux-image-") }

// choose returns NAME=VERSION for each package of the blueprint.
func (a *Archive) choose(ctx context.Context, bp *blueprint.Blueprint, held []lock.Package) ([]string, error) {
	if len(bp.Packages) == 0 {
		return nil, nil
	}
	var names, chosen []string
	for _, pkg := range bp.Packages {
		names = append(names, pkg.Name)
	}
	served, err := a.versions(ctx, names)
	if err != nil {
		return nil, err
	}
	var problems problem.List
	for _, pkg := range bp.Packages {
		if pin, ok := find(held, pkg.Name); ok {
			served[pkg.Name] = []string{pin.Version}
		}
		version, err := chooseVersion(pkg, served[pkg.Name], a.Arch)
		if err != nil {
			file, line := bp.Where("packages", pkg.Name)
			problems.Add(problem.At(file, line, "packages", err))
		}
		chosen = append(chosen, pkg.Name+"="+version)
	}
	return chosen, problems.Err()
}

// chooseVersion returns the first version that matches the package's glob, with or without
// its epoch and Debian revision.
func chooseVersion(pkg blueprint.Package, versions []string, arch string) (string, error) {
	if len(versions) == 0 {
		return "", problem.New(fmt.Sprintf("Debian 13 has no package %q for %s", pkg.Name, arch),
			"use Debian's name for it, which 'apt search' finds")
	}
	for _, version := range versions {
		short := version[strings.Index(version, ":")+1:]
		upstream := short
		if dash := strings.LastIndex(short, "-"); dash > 0 {
			upstream = short[:dash]
		}
		for _, form := range []string{version, short, upstream} {
			if matched, _ := path.Match(pkg.Version, form); matched || pkg.Version == "" {
				return version, nil
			}
		}
	}
	return "", problem.New(fmt.Sprintf("no version of %s matches %q", pkg.Name, pkg.Version),
		"Debian 13 has "+strings.Join(slices.Compact(versions), ", "))
}

func (a *Archive) list(ctx context.Context, verb string, requests []string, options ...string) ([]lock.Package, error) {
	output, err := a.apt(ctx, a.dir, "apt-get", slices.Concat(options, []string{verb, "--yes", "--print-uris", "--"}, requests)...)
	if err != nil {
		return nil, err
	}
	return parseURIs(output)
}

// listAlone pins packages without their dependencies. One that is held keeps its pin.
func (a *Archive) listAlone(ctx context.Context, names []string, held []lock.Package) (packages []lock.Package, err error) {
	if free := absentFrom(held, names); len(free) > 0 {
		if packages, err = a.list(ctx, "download", free); err != nil {
			return nil, err
		}
	}
	for _, name := range names {
		if pin, ok := find(held, name); ok {
			packages = append(packages, pin)
		}
	}
	slices.SortFunc(packages, byName)
	return packages, nil
}

// parseURIs reads apt's lines of the form 'URI' NAME_VERSION_ARCH.deb SIZE SHA256:DIGEST.
func parseURIs(output string) ([]lock.Package, error) {
	var packages []lock.Package
	for line := range strings.Lines(output) {
		fields := strings.Fields(line)
		if len(fields) < 3 || !strings.HasPrefix(line, "'") {
			continue
		}
		file, _ := url.PathUnescape(strings.TrimSuffix(fields[1], ".deb"))
		parts := strings.Split(file, "_")
		size, err := strconv.ParseInt(fields[2], 10, 64)
		digest, ok := strings.CutPrefix(fields[len(fields)-1], "SHA256:")
		if len(parts) != 3 || err != nil || !ok {
			return nil, problem.Errorf("apt gives no SHA-256 for %s", fields[1]).WithRemedy("use a true Debian mirror in %s", mirrorVariable)
		}
		packages = append(packages, lock.Package{Name: parts[0], Version: parts[1], Arch: parts[2], SHA256: digest, Size: size})
	}
	slices.SortFunc(packages, byName)
	return packages, nil
}

func byName(a, b lock.Package) int { return strings.Compare(a.Name, b.Name) }

// ResolveParts pins only what another base borrows, and returns the index's date.
func (a *Archive) ResolveParts(ctx context.Context) (lock.Debian, time.Time, error) {
	a.mutex.Lock()
	defer a.mutex.Unlock()
	if err := a.open(ctx); err != nil {
		return lock.Debian{}, time.Time{}, err
	}
	parts, err := a.list(ctx, "download", slices.Concat(partPackages, nftPackages))
	if err != nil {
		return lock.Debian{}, time.Time{}, err
	}
	date, err := a.date()
	return lock.Debian{Parts: parts}, date, err
}
