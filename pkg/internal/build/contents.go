package build

import (
	"cmp"
	"context"
	"slices"

	"imgbuild/internal/osimage/distro"
	"imgbuild/pkg/internal/build/debian"
	"imgbuild/pkg/internal/build/lock"
	"imgbuild/pkg/internal/build/payload"
	"imgbuild/pkg/internal/build/rpmostree"
	"imgbuild/pkg/internal/build/sbom"
	"imgbuild/pkg/internal/image"
	"imgbuild/pkg/nodeconfig"
)

// contents lists the packages and programs in an image of this format.
func (s *session) contents(ctx context.Context, request Request, format string, pinned lock.Lock, programs payload.Programs) (sbom.Contents, error) {
	packages, err := s.debianPackages(ctx, request, format, pinned)
	contents := sbom.Contents{Packages: append(rpmPackages(pinned.Distro, rpmostree.Installed(pinned.RPM)), packages...), Version: request.Version}
	for _, program := range programs {
		contents.Programs = append(contents.Programs,
			sbom.Program{Name: program.Name, Version: program.Version, SHA256: program.Digest, Path: program.Source, Kubernetes: program.IsKubernetes()})
	}
	slices.SortFunc(contents.Programs, func(a, b sbom.Program) int { return cmp.Compare(a.Name, b.Name) })
	return contents, err
}

func (s *session) debianPackages(ctx context.Context, request Request, format string, pinned lock.Lock) ([]sbom.Package, error) {
	sets := debian.WithoutReplaced(pinned.Debian)
	partial := slices.Concat(sets.Firmware, sets.Initramfs, sets.Parts)
	if request.Role == nodeconfig.ControlPlane {
		partial = append(partial, sets.ControlPlane...)
	}
	if format == image.PXE {
		partial = append(partial, sets.Netboot...)
	}
	if s.blueprint.Board == "" {
		sets.Boards = nil
	}
	partial = slices.Concat(partial, debian.BootLoaders(pinned), sets.Boards)
	var forSealing []lock.Package
	if request.Sealed {
		forSealing = slices.Concat(sets.Sealed, debian.SealedBootLoader(pinned))
	}
	partial = append(partial, forSealing...)
	all := slices.Concat(sets.System, sets.Kernel)
	installed := len(all)
	for _, pkg := range partial {
		if !slices.Contains(all, pkg) {
			all = append(all, pkg)
		}
	}
	// Roles and formats differ in few packages, so one answer serves them all.
	shipped := slices.Concat(sets.System, sets.Kernel, sets.Firmware, sets.Initramfs, sets.Parts, sets.ControlPlane, sets.Netboot, sets.Boards,
		debian.BootLoaders(pinned), forSealing)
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

// describePrograms returns what an image says of them itself.
func describePrograms(programs []sbom.Program) (described []image.Program) {
	for _, program := range programs {
		described = append(described, image.Program{Name: program.Name, Version: program.Version, SHA256: program.SHA256})
	}
	return described
}
