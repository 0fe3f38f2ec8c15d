package build

import (
	"context"
	"errors"
	"fmt"
	"slices"

	"imgbuild/internal/text/problem"
	"imgbuild/pkg/internal/build/container"
	"imgbuild/pkg/internal/build/debian"
	"imgbuild/pkg/internal/build/lock"
)

// kubernetesName stands for the Kubernetes programs among the names to update.
const kubernetesName = "kubernetes"

// update returns what is to replace the lock in file.
func (s *session) update(ctx context.Context, file string) (lock.Lock, error) {
	if len(s.options.Names) > 0 {
		return s.updateNamed(ctx, file)
	}
	pinned, err := s.resolve(ctx)
	if err != nil {
		return pinned, err
	}
	// An update is also the remedy for a lock that is damaged.
	if old, err := lock.Read(file); err == nil && old.Distro == pinned.Distro {
		return pinned, s.refuseDowngrade(ctx, packagesOf(old), packagesOf(pinned))
	}
	return pinned, nil
}

func packagesOf(pinned lock.Lock) pinnedPackages {
	return pinnedPackages{Debian: pinned.Debian, RPM: pinned.RPM, Date: pinned.Created}
}

// updateNamed keeps every pin but those that are named.
func (s *session) updateNamed(ctx context.Context, file string) (lock.Lock, error) {
	pinned, err := s.readLock(file)
	if err != nil {
		return pinned, err
	}
	var packages []string
	var problems problem.List
	for _, name := range s.options.Names {
		image := s.containerNamed(pinned, name)
		isPackage := slices.ContainsFunc(pinned.Debian.All(), func(pkg lock.Package) bool { return pkg.Name == name })
		if isPackage && !isRPM(s.blueprint) {
			packages = append(packages, name)
		}
		switch {
		case name == kubernetesName:
			pinned.Kubernetes, err = s.resolveKubernetes(ctx)
		case image >= 0:
			pinned.Containers[image], err = s.resolveContainer(ctx, s.blueprint.Containers[image])
		case isRPM(s.blueprint):
			problems.Add(problem.Problem{File: file, Remedy: "leave the names out, to update all",
				Cause: fmt.Sprintf("%q is not a container of the lock, and the packages of %s can only be updated together", name, pinned.Distro)})
		case !isPackage:
			problems.Add(problem.Problem{File: file, Cause: fmt.Sprintf("the lock pins nothing named %q", name),
				Remedy: "give the name of a package or a container as the lock has it, or " + kubernetesName})
		}
		if err != nil {
			return pinned, err
		}
	}
	if len(problems) > 0 || len(packages) == 0 {
		return pinned, problems.Err()
	}
	before := packagesOf(pinned)
	var after pinnedPackages
	after.Debian, after.Date, err = s.archive.Update(ctx, s.blueprint, pinned.Debian, packages)
	if errors.Is(err, debian.ErrPinsInTheWay) {
		return pinned, fmt.Errorf("%s: name the packages that must move too, or leave the names out: %w", file, err)
	} else if err != nil {
		return pinned, err
	}
	after = after.keepingDateOf(before)
	pinned.Debian, pinned.Created = after.Debian, after.Date
	return pinned, s.refuseDowngrade(ctx, before, after)
}

// containerNamed returns the index of a container, or -1.
func (s *session) containerNamed(pinned lock.Lock, name string) int {
	for index, image := range pinned.Containers {
		if container.SameName(image.Name, name) || s.blueprint.Containers[index].Source == name {
			return index
		}
	}
	return -1
}
