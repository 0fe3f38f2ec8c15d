package build

import (
	"context"
	"slices"

	"imgbuild/internal/stack"
	"imgbuild/pkg/internal/build/guest"
	"imgbuild/pkg/internal/build/kubebin"
	"imgbuild/pkg/internal/build/lock"
	"imgbuild/pkg/internal/build/payload"
	"imgbuild/pkg/internal/build/rpmostree"
	"imgbuild/pkg/nodeconfig"
)

// bootPrograms run in the initramfs of the Debian base.
var bootPrograms = payload.Programs{{Name: guest.Boot.File, Guest: guest.Boot}, {Name: guest.Ignition.File, Guest: guest.Ignition}}

// findGuests fails early, unless imgbuild has all that any image needs.
func findGuests(arch string) (guest.Dir, error) {
	dir, err := guest.Find(arch)
	if err != nil {
		return dir, err
	}
	return dir, dir.Check(guestsOf(slices.Concat(bootPrograms, payload.ProgramsOf(nodeconfig.Worker, false, stack.Default())))...)
}

func guestsOf(programs payload.Programs) (guests []guest.Program) {
	for _, program := range programs {
		guests = append(guests, program.Guest)
	}
	return slices.Compact(guests)
}

// programs returns those of a role's OS, each with its file.
func (s *session) programs(ctx context.Context, role nodeconfig.Role, pinned lock.Lock, dir guest.Dir) (payload.Programs, error) {
	line, err := stack.LineOf(pinned.Kubernetes.Version)
	if err != nil {
		return nil, err
	}
	programs := payload.ProgramsOf(role, s.blueprint.Kubernetes.Kubeadm, line)
	if !isRPM(s.blueprint) {
		programs = append(programs, bootPrograms...)
	}
	// Two RPMs cannot have the same file.
	programs = slices.DeleteFunc(programs, func(program payload.Program) bool {
		return slices.ContainsFunc(rpmostree.Installed(pinned.RPM), func(pkg lock.RPMPackage) bool { return pkg.Name == program.RPM })
	})
	fetched, err := s.fetchKubernetes(ctx, pinned.Kubernetes, programs)
	if err != nil {
		return nil, err
	}
	bundled := slices.DeleteFunc(slices.Clone(programs), func(program payload.Program) bool { return fetched[program.Name] != "" })
	if err := dir.Check(guestsOf(bundled)...); err != nil {
		return nil, err
	}
	for i := range programs {
		program := &programs[i]
		program.Source, program.Version = dir.Path(program.Guest), program.Guest.Version
		if path := fetched[program.Name]; path != "" {
			program.Source, program.Version = path, pinned.Kubernetes.Version
		}
		if program.Digest, err = s.cache.Digest(program.Source); err != nil {
			return nil, err
		}
	}
	return programs, nil
}

// fetchKubernetes returns the path of each of Kubernetes' programs, unless they come with imgbuild.
// With no programs it fetches those of both roles.
func (s *session) fetchKubernetes(ctx context.Context, pinned lock.Kubernetes, programs payload.Programs) (map[string]string, error) {
	if pinned.Source == kubebin.Bundled {
		return nil, nil
	}
	var names []string
	for _, program := range programs {
		if program.IsKubernetes() {
			names = append(names, program.Name)
		}
	}
	return kubebin.Fetch(ctx, s.cache, pinned, s.kubernetesRequest(), names...)
}
