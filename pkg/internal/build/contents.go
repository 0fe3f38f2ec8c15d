package build

import (
	"cmp"
	"context"
	"path/filepath"
	"slices"

	"imgbuild/internal/osimage/distro"
	"imgbuild/pkg/internal/build/debian"
	"imgbuild/pkg/internal/build/kubebin"
	"imgbuild/pkg/internal/build/lock"
	"imgbuild/pkg/internal/build/payload"
	"imgbuild/pkg/internal/build/rpmostree"
	"imgbuild/pkg/internal/build/sbom"
	"imgbuild/pkg/internal/image"
	"imgbuild/pkg/nodeconfig"
)

// contents lists the packages and programs in an image of this format.
func (s *session) contents(ctx context.Context, request Request, format string, pinned lock.Lock, guest guestPrograms) (sbom.Contents, error) {
	packages, err := s.debianPackages(ctx, request.Role, format, pinned)
	if err != nil {
		return sbom.Contents{}, err
	}
	programs, err := s.programs(ctx, request.Role, pinned, guest)
	packages = append(rpmPackages(pinned.Distro, rpmostree.Installed(pinned.RPM)), packages...)
	return sbom.Contents{Packages: packages, Programs: programs, Version: request.Version}, err
}

func (s *session) debianPackages(ctx context.Context, role nodeconfig.Role, format string, pinned lock.Lock) ([]sbom.Package, error) {
	sets := pinned.Debian
	partial := slices.Concat(sets.Firmware, sets.Initramfs, sets.Parts)
	if role == nodeconfig.ControlPlane {
		partial = append(partial, sets.ControlPlane...)
	} else {
		partial = slices.DeleteFunc(partial, debian.IsEtcd)
	}
	if format == image.PXE {
		partial = append(partial, sets.Netboot...)
	} else if format != image.OSTree {
		partial = append(partial, debian.BootLoaders(pinned)...)
	}
	all := slices.Concat(sets.System, sets.Kernel)
	installed := len(all)
	for _, pkg := range partial {
		if !slices.Contains(all, pkg) {
			all = append(all, pkg)
		}
	}
	// Roles and formats differ in few packages, so one answer serves them all.
	shipped := slices.Concat(sets.System, sets.Kernel, sets.Firmware, sets.Initramfs, sets.Parts, sets.ControlPlane, sets.Netboot, debian.BootLoaders(pinned))
	sources, err := (&debian.Builder{Cache: s.cache, Progress: s.progress, Archive: s.archive, Lock: pinned}).SourcesOf(ctx, shipped)
	var packages []sbom.Package
	for i, pkg := range all {
		packages = append(packages, sbom.Package{Type: sbom.Deb, Distro: distro.Debian, Name: pkg.Name, Version: pkg.Version, Arch: pkg.Arch,
			Checksum: "sha256:" + pkg.SHA256, Source: sources[pkg.SHA256].Name, SourceVersion: sources[pkg.SHA256].Version, Partial: i >= installed})
	}
	return packages, err
}

func rpmPackages(base string, pinned []lock.RPMPackage) (packages []sbom.Package) {
	for _, pkg := range pinned {
		packages = append(packages, sbom.Package{Type: sbom.RPM, Distro: base, Name: pkg.Name, Epoch: pkg.Epoch,
			Version: pkg.Version + "-" + pkg.Release, Arch: pkg.Arch, Checksum: pkg.Checksum})
	}
	return packages
}

// programs returns the programs of Kubernetes and those that come with imgbuild, by name.
func (s *session) programs(ctx context.Context, role nodeconfig.Role, pinned lock.Lock, guest guestPrograms) ([]sbom.Program, error) {
	fetched, err := kubebin.Fetch(ctx, s.cache, pinned.Kubernetes, s.kubernetesRequest(), payload.KubernetesPrograms(role, s.blueprint)...)
	if err != nil {
		return nil, err
	}
	var programs []sbom.Program
	for name, path := range fetched {
		programs = append(programs, sbom.Program{Name: name, Version: pinned.Kubernetes.Version, Path: path, Kubernetes: true})
	}
	own := []string{guest.node.Agent, guest.node.Routes, guest.node.CoreDNS}
	if role == nodeconfig.ControlPlane {
		own = append(own, guest.node.Controller)
	}
	if !isRPM(s.blueprint) {
		own = append(own, guest.boot.Boot, guest.boot.Ignition)
	}
	for _, path := range own {
		programs = append(programs, sbom.Program{Name: filepath.Base(path), Path: path})
	}
	for i := range programs {
		if programs[i].SHA256, err = s.cache.Digest(programs[i].Path); err != nil {
			return nil, err
		}
	}
	slices.SortFunc(programs, func(a, b sbom.Program) int { return cmp.Compare(a.Name, b.Name) })
	return programs, nil
}

// describePrograms returns what an image says of them itself.
func describePrograms(programs []sbom.Program) (described []image.Program) {
	for _, program := range programs {
		described = append(described, image.Program{Name: program.Name, Version: program.Version, SHA256: program.SHA256})
	}
	return described
}
