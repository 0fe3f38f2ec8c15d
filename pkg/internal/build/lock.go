package build

import (
	"cmp"
	"context"
	"errors"
	"io/fs"
	"os"
	"path/filepath"
	"slices"

	"imgbuild/internal/stack"
	"imgbuild/internal/text/problem"
	"imgbuild/pkg/blueprint"
	"imgbuild/pkg/internal/build/container"
	"imgbuild/pkg/internal/build/debian"
	"imgbuild/pkg/internal/build/kubebin"
	"imgbuild/pkg/internal/build/lock"
	"imgbuild/pkg/internal/cache"
	"imgbuild/pkg/internal/progress"
)

// LockOptions say which pins may move.
type LockOptions struct {
	// Update takes the newest of all that the lock pins, or only of Names. One of those may be kubernetes=VERSION.
	Update bool
	Names  []string
	// AllowDowngrade accepts packages that are older than those taken before.
	AllowDowngrade bool
	// Offline pins what the last build without a lock took, however long ago.
	Offline bool
}

// Lock writes the lock file and returns its path. Without an update it keeps the pins of a lock
// that fits the blueprint. It leaves all that the lock names in the cache.
func Lock(ctx context.Context, source Source, options LockOptions, display *progress.Display) (string, lock.Lock, error) {
	path := cmp.Or(source.Lock, lock.DefaultFile)
	bp, err := source.load()
	if err != nil {
		return path, lock.Lock{}, err
	}
	s, err := newSession(bp, display)
	if err != nil {
		return path, lock.Lock{}, err
	}
	defer s.cache.Close()
	s.options, s.registries = options, source.registries()
	var pinned lock.Lock
	for _, arch := range s.archesOf(path) {
		s := s.forArch(arch)
		if options.Update {
			pinned, err = s.update(ctx, path, source)
		} else {
			pinned, err = s.lock(ctx, lockUse{path: path, uses: []debian.Use{debian.ControlPlane, debian.Netboot, debian.Sealed, debian.Board}, mustSave: true})
		}
		if err == nil {
			err = s.download(ctx, pinned)
		}
		if err != nil {
			return path, pinned, err
		}
	}
	return path, pinned.AsStored(), nil
}

// lock returns the lock in the user's file, and writes that file if it is missing.
// Without one it uses the default file if there is one, and makes none.
func (s *session) lock(ctx context.Context, use lockUse) (lock.Lock, error) {
	path, file := use.path, cmp.Or(use.path, lock.DefaultFile)
	if _, err := os.Stat(file); errors.Is(err, fs.ErrNotExist) {
		if use.frozen {
			return lock.Lock{}, problem.Problem{File: file, Cause: "there is no such lock, and --frozen needs one",
				Remedy: "make it with 'imgbuild lock', or name another file with --lock"}
		}
		pinned, err := s.resolve(ctx, s.kubernetesRequest(), nil)
		s.noteEnd(pinned.Kubernetes)
		if err != nil || path == "" {
			return pinned, err
		}
		s.progress.Notice("writing the new lock " + path)
		return pinned, pinned.Write(path)
	}
	pinned, err := s.readLock(file)
	if err == nil {
		err = s.checkKubernetes(file, pinned)
	}
	if err != nil {
		return pinned, err
	}
	if pinned.Arch != s.arch {
		return s.addArchitecture(ctx, file, pinned, use)
	}
	s.noteAge(pinned.Created)
	s.noteEnd(pinned.Kubernetes)
	return s.complete(ctx, file, pinned, use)
}

// readSection returns the file's lock for the session's architecture, or else that of another.
func (s *session) readSection(file string) (lock.Lock, error) {
	stored, err := lock.Read(file)
	if own, found := stored.For(s.arch); found {
		return own, err
	}
	return stored, err
}

// readLock refuses a lock that was made for another base, or for other packages or containers.
func (s *session) readLock(file string) (lock.Lock, error) {
	pinned, err := s.readSection(file)
	if err != nil {
		return pinned, err
	}
	if pinned.Distro != s.blueprint.Distro {
		return pinned, problem.Problem{File: file, Cause: "the lock was made for " + pinned.Distro + ", and this is " + s.blueprint.Distro,
			Remedy: "name another file with --lock, as each base needs its own"}
	}
	if !s.fits(pinned) {
		return pinned, problem.Problem{File: file, Cause: "the lock was made for other packages or containers than the blueprint names",
			Remedy: "give the lock's own --blueprint, and its --cluster if that ships images; if you have edited either, run 'imgbuild lock --update' with both"}
	}
	return pinned, nil
}

// fits reports whether a lock was made for the blueprint's packages and containers.
func (s *session) fits(pinned lock.Lock) bool {
	asked := slices.ContainsFunc([]string{"", kubebin.Upstream, kubebin.CondaForge, kubebin.Directory}, func(source string) bool {
		return pinned.Request == requestOf(s.blueprint, pinned.Kubernetes.Version, source)
	})
	return asked && len(pinned.Containers) == len(s.blueprint.Containers)
}

// checkKubernetes refuses a lock with another Kubernetes than the blueprint asks for. One that names no version takes the lock's.
func (s *session) checkKubernetes(file string, pinned lock.Lock) error {
	bp, version := s.blueprint, pinned.Kubernetes.Version
	if bp.SetsKubernetesVersion() {
		version = bp.Kubernetes.Version
	}
	if pinned.Request != requestOf(bp, version, bp.Kubernetes.Source) {
		return problem.Problem{File: file, Cause: "the lock was made for other Kubernetes programs than the blueprint names",
			Remedy: "run 'imgbuild lock --update kubernetes' with the same --blueprint, or name another file with --lock"}
	}
	if _, err := stack.LineOf(version); err != nil {
		return problem.At(file, 0, "kubernetes.version", err)
	}
	return nil
}

// requestOf digests what a blueprint asks a lock for, with that version and source of Kubernetes. It leaves out
// local paths, so that a lock fits on any machine. Stored locks depend on this form.
func requestOf(bp *blueprint.Blueprint, version, source string) string {
	if filepath.IsAbs(source) {
		source = kubebin.Directory
	}
	words := []string{bp.Distro, version, source}
	for _, pkg := range sortedPackages(bp) {
		words = append(words, "package", pkg.Name, pkg.Version)
	}
	for _, image := range bp.Containers {
		words = append(words, "container", image.Name)
		if !container.IsLocal(image.Source) {
			words = append(words, image.Source)
		}
	}
	return string(cache.KeyOf(words))
}
