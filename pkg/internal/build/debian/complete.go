package debian

import (
	"context"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"

	"imgbuild/internal/sys/command"
	"imgbuild/pkg/internal/build/lock"
)

// ErrPinsInTheWay says that a package cannot be added or updated in a lock that keeps its other versions.
var ErrPinsInTheWay = errors.New("that cannot be done with the versions that it pins")

// demand is what this release asks of one set of a lock.
type demand struct {
	set *[]lock.Package
	// installed come with their dependencies, and unpacked without.
	installed, unpacked []string
	// base is a set whose packages this one does not repeat, if there is one.
	base *[]lock.Package
	// only is the one use that needs the set, if any is.
	only Use
}

// Use is a purpose that needs packages of its own.
type Use string

// The uses.
const (
	ControlPlane Use = "control plane"
	Netboot      Use = "network boot"
	Sealed       Use = "sealed images"
	Board        Use = "single-board computers"
)

// demandsOn lists each base before the sets that lie on it.
func demandsOn(pinned *lock.Debian, name string) []demand {
	arch := architectures[name]
	demands := []demand{
		{set: &pinned.System, installed: systemPackages},
		{set: &pinned.Initramfs, installed: initramfsPackages, unpacked: arch.microcode, base: &pinned.System},
		{set: &pinned.ControlPlane, installed: controlPlanePackages, base: &pinned.System, only: ControlPlane},
		{set: &pinned.Tools, installed: toolPackages, unpacked: arch.bootLoaders},
		{set: &pinned.Parts, unpacked: partPackages},
		{set: &pinned.Firmware, unpacked: firmwarePackages},
		{set: &pinned.Netboot, unpacked: netbootPackages, only: Netboot},
		{set: &pinned.Boards, unpacked: arch.boards, only: Board},
	}
	if !arch.sealable {
		return demands
	}
	return append(demands,
		demand{set: &pinned.Sealed, installed: sealedPackages, base: &pinned.System, only: Sealed},
		demand{set: &pinned.Signing, installed: signingPackages, unpacked: arch.bootLoaders, base: &pinned.Tools, only: Sealed})
}

func (d demand) present() []lock.Package {
	if d.base != nil {
		return slices.Concat(*d.set, *d.base)
	}
	return *d.set
}

func absentFrom(packages []lock.Package, names []string) []string {
	return slices.DeleteFunc(slices.Clone(names), func(name string) bool {
		_, found := find(packages, name)
		return found || name == essential
	})
}

// Missing names the packages that this release needs for any image or for uses, and that a lock
// from an earlier one lacks.
func Missing(pinned lock.Debian, arch string, uses ...Use) []string {
	var names []string
	for _, d := range demandsOn(&pinned, arch) {
		if d.only == "" || slices.Contains(uses, d.only) {
			names = append(names, absentFrom(d.present(), slices.Concat(d.installed, d.unpacked))...)
		}
	}
	slices.Sort(names)
	return slices.Compact(names)
}

// Complete adds the missing packages and their dependencies, and changes no version.
func (a *Archive) Complete(ctx context.Context, pinned lock.Debian) (lock.Debian, error) {
	if err := a.download(ctx, pinned.All()); err != nil {
		return pinned, err
	}
	a.mutex.Lock()
	defer a.mutex.Unlock()
	if err := a.open(ctx); err != nil {
		return pinned, err
	}
	holding, err := a.holdPins(ctx, pinned.All())
	if err != nil {
		return pinned, err
	}
	for _, d := range demandsOn(&pinned, a.Arch) {
		added, err := a.additions(ctx, d, pinned, holding)
		if err != nil {
			return pinned, fmt.Errorf("%w\n%w", ErrPinsInTheWay, err)
		}
		if len(added) > 0 {
			*d.set = slices.SortedFunc(slices.Values(slices.Concat(*d.set, added)), byName)
		}
	}
	return pinned, nil
}

func (a *Archive) additions(ctx context.Context, d demand, pinned lock.Debian, holding []string) (added []lock.Package, err error) {
	present := d.present()
	if requests := absentFrom(present, d.installed); len(requests) > 0 {
		for _, pkg := range present {
			if !slices.Contains(d.unpacked, pkg.Name) {
				requests = append(requests, pkg.Name+"="+pkg.Version)
			}
		}
		if added, err = a.list(ctx, "install", requests, holding...); err != nil {
			return nil, err
		}
	}
	unpacked, err := a.listAlone(ctx, absentFrom(present, d.unpacked), pinned.All())
	if err != nil {
		return nil, err
	}
	added = append(added, unpacked...)
	return slices.DeleteFunc(added, func(pkg lock.Package) bool {
		_, found := find(present, pkg.Name)
		return found
	}), nil
}

// holdPins returns options that show apt the cached packages, which the mirror may have
// dropped, and make it take no other version of them.
func (a *Archive) holdPins(ctx context.Context, packages []lock.Package) ([]string, error) {
	var index, preferences strings.Builder
	seen := map[lock.Package]bool{}
	for _, pkg := range packages {
		if seen[pkg] {
			continue
		}
		seen[pkg] = true
		file, _ := a.Cache.Blob(pkg.SHA256)
		control, err := command.Output(hostCommand(ctx, "dpkg-deb", "--field", file))
		if err != nil {
			return nil, err
		}
		fmt.Fprintf(&index, "%sFilename: %s\nSize: %d\nSHA256: %s\n\n", control, debName(pkg), pkg.Size, pkg.SHA256)
		fmt.Fprintf(&preferences, "Package: %s\nPin: version %s\nPin-Priority: 1001\n\n", pkg.Name, pkg.Version)
	}
	indexFile, preferencesFile := filepath.Join(a.dir, "Packages"), filepath.Join(a.dir, "pins")
	return []string{"--with-source", indexFile, "--option", "Dir::Etc::preferences=" + preferencesFile}, errors.Join(
		os.WriteFile(indexFile, []byte(index.String()), 0o644),
		os.WriteFile(preferencesFile, []byte(preferences.String()), 0o644),
	)
}
