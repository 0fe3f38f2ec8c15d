package build

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"

	"imgbuild/internal/stack"
	"imgbuild/internal/sys/fileio"
	"imgbuild/internal/text/problem"
	"imgbuild/pkg/internal/build/container"
	"imgbuild/pkg/internal/build/debian"
	"imgbuild/pkg/internal/build/lock"
)

// kubernetesName stands for the Kubernetes programs among the names to update.
const kubernetesName = "kubernetes"

// update returns what is to replace the lock in file.
func (s *session) update(ctx context.Context, file string) (lock.Lock, error) {
	names, version, err := splitKubernetesVersion(s.options.Names)
	if err != nil {
		return lock.Lock{}, err
	}
	// A version may also be named for a first lock.
	if len(names) > 0 && (version == "" || fileio.Exists(file)) {
		return s.updateNamed(ctx, file, names, version)
	}
	// An update is also the remedy for a lock that is damaged.
	old, _ := lock.Read(file)
	kubernetes, err := s.updatedKubernetes(old.Kubernetes, version)
	if err != nil {
		return lock.Lock{}, err
	}
	pinned, err := s.resolve(ctx, kubernetes)
	if err != nil {
		return pinned, err
	}
	if old.Distro == pinned.Distro {
		return pinned, s.refuseDowngrade(ctx, packagesOf(old), packagesOf(pinned))
	}
	return pinned, nil
}

// splitKubernetesVersion takes the version off a name such as kubernetes=1.36.
func splitKubernetesVersion(arguments []string) (names []string, version string, err error) {
	for _, name := range arguments {
		if text, found := strings.CutPrefix(name, kubernetesName+"="); found {
			if version, err = stack.ParseKubernetes(text); err != nil {
				return nil, "", err
			}
			name = kubernetesName
		}
		names = append(names, name)
	}
	return names, version, nil
}

func packagesOf(pinned lock.Lock) pinnedPackages {
	return pinnedPackages{Debian: pinned.Debian, RPM: pinned.RPM, Date: pinned.Created}
}

// updateNamed keeps every pin but those that are named.
func (s *session) updateNamed(ctx context.Context, file string, names []string, version string) (lock.Lock, error) {
	pinned, err := s.readLock(file)
	if err == nil && !slices.Contains(names, kubernetesName) {
		err = s.checkKubernetes(file, pinned)
	}
	if err != nil {
		return pinned, err
	}
	var packages []string
	var problems problem.List
	for _, name := range names {
		image := s.containerNamed(pinned, name)
		isPackage := slices.ContainsFunc(pinned.Debian.All(), func(pkg lock.Package) bool { return pkg.Name == name })
		if isPackage && !isRPM(s.blueprint) {
			packages = append(packages, name)
		}
		switch {
		case name == kubernetesName:
			err = s.updateKubernetes(ctx, &pinned, version)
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

func (s *session) updateKubernetes(ctx context.Context, pinned *lock.Lock, version string) error {
	request, err := s.updatedKubernetes(pinned.Kubernetes, version)
	if err != nil {
		return err
	}
	pinned.Version, pinned.Request = lock.Version, requestOf(s.blueprint, request.Version, s.blueprint.Kubernetes.Source)
	pinned.Kubernetes, err = s.resolveKubernetes(ctx, request)
	return err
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
