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
	"imgbuild/pkg/blueprint"
	"imgbuild/pkg/internal/build/container"
	"imgbuild/pkg/internal/build/debian"
	"imgbuild/pkg/internal/build/lock"
)

// kubernetesName stands for the Kubernetes programs among the names to update.
const kubernetesName = "kubernetes"

// update replaces the lock in file, and says which pins have moved.
func (s *session) update(ctx context.Context, file string, source Source) (lock.Lock, error) {
	// An update is also the remedy for a lock that is damaged.
	old, readErr := s.readSection(file)
	if readErr == nil && source.Blueprint == "" && old.Distro == s.blueprint.Distro && !s.fits(old) {
		if !s.differsOnlyInShippedImages(old) {
			return old, problem.Problem{File: file, Cause: "the lock was made for a blueprint, and an update without it would drop its packages and containers",
				Remedy: "give it with --blueprint, or remove the lock if you no longer use one"}
		} else if source.Cluster == "" {
			return old, problem.Problem{File: file, Cause: "an update would drop the lock's containers",
				Remedy: "give the --cluster or the --blueprint that names them, or remove the lock if you no longer use them"}
		}
	}
	pinned, err := s.updated(ctx, file, old)
	if own, _ := old.For(s.arch); err == nil && old.Distro == pinned.Distro {
		pinned.Others = own.Others
		// A host of the other architecture has needed them.
		if len(own.Debian.CrossTools) > 0 && len(pinned.Debian.CrossTools) == 0 {
			pinned.Debian.CrossTools, err = s.resolveCrossTools(ctx)
		}
	}
	if err == nil {
		err = pinned.Write(file)
	}
	if err != nil {
		return pinned, err
	}
	if readErr == nil && old.Arch == s.arch {
		s.noteChanges(file, old, pinned)
	}
	s.noteEnd(pinned.Kubernetes)
	return pinned, nil
}

func (s *session) noteChanges(file string, old, pinned lock.Lock) {
	changes := lock.Changes(old, pinned)
	if len(changes) == 0 {
		changes = []string{"no version in " + file + " has changed"}
	}
	for _, change := range changes {
		if len(pinned.Others) > 0 {
			change = s.arch + ": " + change
		}
		s.progress.Notice(change)
	}
}

// differsOnlyInShippedImages holds for a lock that would fit if the cluster's manifests still named its containers.
func (s *session) differsOnlyInShippedImages(old lock.Lock) bool {
	then, bp := *s, *s.blueprint
	then.blueprint, bp.Containers = &bp, nil
	for _, locked := range old.Containers {
		bp.Containers = append(bp.Containers, blueprint.Container{Source: container.SourceOf(locked)})
	}
	return then.fits(old)
}

func (s *session) updated(ctx context.Context, file string, old lock.Lock) (lock.Lock, error) {
	names, version, err := splitKubernetesVersion(s.options.Names)
	if err != nil {
		return lock.Lock{}, err
	}
	if len(names) > 0 && fileio.Exists(file) {
		return s.updateNamed(ctx, file, names, version)
	}
	// A version may also be named for a first lock.
	if len(names) > 0 && version == "" {
		return lock.Lock{}, problem.Problem{File: file, Cause: "there is no such lock to update",
			Remedy: "make it with 'imgbuild lock', or name another file with --lock"}
	}
	kubernetes, err := s.updatedKubernetes(old.Kubernetes, version)
	if err != nil {
		return lock.Lock{}, err
	}
	pinned, err := s.resolve(ctx, kubernetes, nil)
	if err != nil {
		return pinned, err
	}
	if old.Distro == pinned.Distro && old.Arch == pinned.Arch {
		return pinned, s.refuseDowngrade(ctx, packagesOf(old), packagesOf(pinned))
	}
	return pinned, nil
}

// splitKubernetesVersion takes the version off a name such as kubernetes=1.36.
func splitKubernetesVersion(arguments []string) (names []string, version string, err error) {
	for _, name := range arguments {
		if text, found := strings.CutPrefix(name, kubernetesName+"="); found {
			if version != "" {
				return nil, "", problem.New("two versions of Kubernetes are named", "give one")
			}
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
	if pinned.Arch != s.arch {
		return pinned, problem.Problem{File: file, Cause: "the lock pins nothing for " + s.arch, Remedy: "run 'imgbuild lock --arch=" + s.arch + "' first"}
	}
	var packages []string
	var problems problem.List
	for _, name := range names {
		image := s.containerNamed(pinned, name)
		isPackage := slices.ContainsFunc(pinned.Debian.All(), func(pkg lock.Package) bool { return pkg.Name == name })
		if isPackage && !isRPM(s.blueprint) {
			packages = append(packages, name)
		}
		isCrossTool := slices.ContainsFunc(pinned.Debian.CrossTools, func(pkg lock.Package) bool { return pkg.Name == name })
		switch {
		case name == kubernetesName:
			err = s.updateKubernetes(ctx, &pinned, version)
		case image >= 0:
			pinned.Containers[image], err = s.resolveContainer(ctx, s.blueprint.Containers[image], "")
		case isRPM(s.blueprint):
			problems.Add(problem.Problem{File: file, Remedy: "leave the names out, to update all",
				Cause: fmt.Sprintf("%q is not a container of the lock, and the packages of %s can only be updated together", name, pinned.Distro)})
		case !isPackage && isCrossTool: // They are no part of an image, and move together.
			pinned.Debian.CrossTools, err = s.resolveCrossTools(ctx)
		case !isPackage && !slices.ContainsFunc(pinned.Others, func(other lock.Lock) bool { return slices.Contains(other.Names(), name) }):
			problems.Add(problem.Problem{File: file, Cause: fmt.Sprintf("the lock pins nothing named %q", name), Remedy: nameRemedy(pinned, name)})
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

// nameRemedy is for a name that the lock does not pin.
func nameRemedy(pinned lock.Lock, name string) string {
	if slices.Contains([]string{"containerd", "etcd", "runc", "crictl"}, name) {
		return "it comes with imgbuild, so use a newer imgbuild"
	}
	if nearest, ok := problem.Nearest(name, pinned.Names()); ok {
		return "did you mean " + nearest + "?"
	}
	return "give names of packages or containers as the lock has them, with spaces between, or kubernetes=VERSION"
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
