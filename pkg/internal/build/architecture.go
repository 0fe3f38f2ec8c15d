package build

import (
	"cmp"
	"context"
	"fmt"
	"slices"

	"imgbuild/internal/osimage/cpuarch"
	"imgbuild/internal/text/problem"
	"imgbuild/pkg/blueprint"
	"imgbuild/pkg/internal/build/debian"
	"imgbuild/pkg/internal/build/lock"
	"imgbuild/pkg/internal/build/media"
	"imgbuild/pkg/internal/cache"
	"imgbuild/pkg/internal/image"
)

// Architecture returns the one that the source is built for.
func (s Source) Architecture() (string, error) {
	bp, err := s.load()
	if err != nil {
		return "", err
	}
	return bp.Arch(), nil
}

// settleArchitecture writes the flag's architecture, or the board's, into the blueprint.
func (s Source) settleArchitecture(bp *blueprint.Blueprint) error {
	bp.Architecture = cmp.Or(s.Arch, bp.Architecture)
	if bp.Board != "" {
		bp.Architecture = cmp.Or(bp.Architecture, cpuarch.ARM64)
	}
	return bp.CheckArch()
}

// checkArchitecture refuses what the request's architecture, or the board, does not have.
func (r Request) checkArchitecture(board string) error {
	var problems problem.List
	for _, format := range r.Formats {
		if board != "" && format != image.Raw && format != image.OSTree {
			problems.Add(problem.Problem{Field: "--format", Cause: "the " + board + " cannot boot the format " + format,
				Remedy: "give --format=raw for its card, or ostree for a release"})
		} else if r.Arch != cpuarch.AMD64 && slices.Contains(media.PCFormats, format) {
			problems.Add(problem.Problem{Field: "--format", Cause: "there is no format " + format + " for " + r.Arch, Remedy: "use qcow2, or give --arch=amd64"})
		}
	}
	if r.Sealed && (r.Arch != cpuarch.AMD64 || cpuarch.Host != cpuarch.AMD64) {
		problems.Add(problem.Problem{Field: "--sealed", Cause: "sealed images are built only for amd64, and on amd64",
			Remedy: "leave it out; a plain image also has Secure Boot"})
	}
	return problems.Err()
}

// forArch returns a session with the same cache for another architecture.
func (s *session) forArch(arch string) *session {
	other := *s
	other.arch, other.archive = arch, &debian.Archive{Cache: s.cache, Progress: s.progress, Arch: arch}
	return &other
}

// archesOf returns those that 'imgbuild lock' works on: the one that was named, or else all that the file has.
func (s *session) archesOf(file string) (arches []string) {
	if old, err := lock.Read(file); err == nil && s.blueprint.Architecture == "" && old.Distro == s.blueprint.Distro {
		for _, section := range old.Sections() {
			arches = append(arches, section.Arch)
		}
		return arches
	}
	return []string{s.arch}
}

// addArchitecture gives a lock the session's architecture, with the same Kubernetes and the same containers.
func (s *session) addArchitecture(ctx context.Context, file string, like lock.Lock, use lockUse) (lock.Lock, error) {
	if use.frozen {
		return like, problem.Problem{File: file, Cause: "the lock pins nothing for " + s.arch + ", and --frozen forbids a change",
			Remedy: "run 'imgbuild lock --arch=" + s.arch + "' with the same --blueprint and --lock, which keeps every pin"}
	}
	s.progress.Notice(fmt.Sprintf("%s: adding %s, and keeping every pin", file, s.arch))
	kubernetes, err := s.updatedKubernetes(lock.Kubernetes{}, like.Kubernetes.Version)
	if err != nil {
		return like, err
	}
	pinned, err := s.resolve(ctx, kubernetes, like.Containers)
	if err != nil {
		return like, err
	}
	pinned.Others = like.Sections()
	return pinned, s.saveAdditions(file, pinned, use)
}

// needsCrossTools holds if this host cannot run the tools of the session's architecture.
func (s *session) needsCrossTools() bool { return s.arch != cpuarch.Host && !isRPM(s.blueprint) }

func (s *session) resolveCrossTools(ctx context.Context) ([]lock.Package, error) {
	key := cache.KeyOf(append(debian.Selection(s.arch), "cross tools", s.arch))
	return remember(ctx, s, key, func([]lock.Package) ([]lock.Package, error) { return s.archive.CrossTools(ctx) })
}
