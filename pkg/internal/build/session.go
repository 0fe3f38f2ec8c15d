// Package build is the way from a blueprint to finished media:
//
//	blueprint -> lock -> system -> blank medium -> personalised medium
//
// All but the last step are cached by content, and never see a secret.
package build

import (
	"cmp"
	"context"
	"fmt"
	"os"
	"slices"
	"strings"

	"imgbuild/internal/api/clusterspec"
	"imgbuild/internal/osimage/cpuarch"
	"imgbuild/internal/osimage/distro"
	"imgbuild/internal/text/problem"
	"imgbuild/pkg/blueprint"
	"imgbuild/pkg/internal/build/container"
	"imgbuild/pkg/internal/build/debian"
	"imgbuild/pkg/internal/build/lock"
	"imgbuild/pkg/internal/build/rpmostree"
	"imgbuild/pkg/internal/cache"
	"imgbuild/pkg/internal/cluster/clusterdir"
	"imgbuild/pkg/internal/progress"
	"imgbuild/pkg/nodeconfig"
)

// Source says what an OS is made from.
type Source struct {
	Role nodeconfig.Role
	// Blueprint is the user's file, if any.
	Blueprint string
	// Distro overrides the blueprint's.
	Distro string
	// Arch overrides the blueprint's architecture. Without either, it is the host's.
	Arch string
	// Lock is the user's file. Empty means lock.DefaultFile, if it is there.
	Lock string
	// Cluster is a cluster directory, if any. It may add containers, and say how to reach their registries.
	Cluster string
}

func (s Source) load() (*blueprint.Blueprint, error) {
	var problems problem.List
	if s.Distro != "" && !slices.Contains(distro.Names, s.Distro) {
		problems.Add(problem.Problem{Field: "--distro", Cause: fmt.Sprintf("there is no base %q", s.Distro), Remedy: "use " + strings.Join(distro.Names, ", ")})
	}
	bp, err := blueprint.LoadFor(s.Distro, s.Role, s.Blueprint)
	problems.Add(err)
	if err == nil {
		problems.Add(s.settleArchitecture(bp))
	}
	if err == nil && isRPM(bp) {
		problems.Add(rpmostree.CheckBuiltIn())
	}
	if err == nil && s.Cluster != "" {
		problems.Add(addClusterImages(bp, s.Cluster))
	}
	return bp, problems.Err()
}

// addClusterImages leaves an image to the blueprint if that names it, as it may have another source there.
func addClusterImages(bp *blueprint.Blueprint, dir string) error {
	cluster, err := clusterdir.Open(dir)
	if err != nil {
		return err
	}
	images, err := cluster.ImagesToShip()
	addImages(bp, images)
	return err
}

func addImages(bp *blueprint.Blueprint, images []string) {
	for _, image := range images {
		if !slices.ContainsFunc(bp.Containers, func(c blueprint.Container) bool { return container.SameName(cmp.Or(c.Name, c.Source), image) }) {
			source, _ := container.InFull(image) // The directory has checked it.
			bp.Containers = append(bp.Containers, blueprint.Container{Source: source})
		}
	}
}

func (s Source) registries() []clusterspec.Registry {
	if s.Cluster == "" {
		return nil
	}
	cluster, err := clusterdir.Open(s.Cluster)
	if err != nil {
		return nil // load reports it.
	}
	return cluster.Registries()
}

func isRPM(bp *blueprint.Blueprint) bool { return distro.Of(bp.Distro).RPM }

// session is what the steps of one command share.
type session struct {
	blueprint  *blueprint.Blueprint
	arch       string
	cache      *cache.Cache
	progress   *progress.Display
	archive    *debian.Archive
	options    LockOptions
	registries []clusterspec.Registry
}

func newSession(bp *blueprint.Blueprint, display *progress.Display) (*session, error) {
	store, err := cache.Open()
	if err != nil {
		return nil, err
	}
	store.Waiting = func(kind string) { display.Notice("waiting for another build, which is making the same " + kind) }
	return (&session{blueprint: bp, cache: store, progress: display}).forArch(bp.Arch()), nil
}

// Tools returns the build tools' tree, for a command that builds no OS. They are those of the lock
// file if there is one for Debian, so that a builder with no network has them.
func Tools(ctx context.Context, store *cache.Cache, lockFile string, display *progress.Display) (string, error) {
	bp, err := Source{Role: nodeconfig.Worker}.load()
	if err != nil {
		return "", err
	}
	s := (&session{blueprint: bp, cache: store, progress: display}).forArch(cpuarch.Host)
	var stored lock.Lock
	if _, err := os.Stat(lock.DefaultFile); err == nil || lockFile != "" {
		if stored, err = lock.Read(cmp.Or(lockFile, lock.DefaultFile)); err != nil {
			return "", err
		}
	}
	pinned, _ := stored.For(cpuarch.Host)
	if foreign, _ := stored.For(cpuarch.Other(cpuarch.Host)); len(pinned.Debian.Tools) == 0 && len(foreign.Debian.CrossTools) > 0 {
		pinned = foreign
	} else if len(pinned.Debian.Tools) == 0 {
		packages, err := s.resolvePackages(ctx)
		if err != nil {
			return "", err
		}
		pinned = lock.Lock{Arch: cpuarch.Host, Debian: packages.Debian}
	}
	return (&debian.Builder{Cache: store, Progress: display, Archive: s.archive, Lock: pinned}).Tools(ctx)
}
