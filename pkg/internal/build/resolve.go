package build

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"
	"time"

	"imgbuild/pkg/blueprint"
	"imgbuild/pkg/internal/build/container"
	"imgbuild/pkg/internal/build/debian"
	"imgbuild/pkg/internal/build/kubebin"
	"imgbuild/pkg/internal/build/lock"
	"imgbuild/pkg/internal/build/rpmostree"
	"imgbuild/pkg/internal/cache"
)

// resolve makes a lock for the blueprint. The cache remembers each answer of the network for a day; local files are
// always looked at. like has the containers' pins for another architecture, if there are any.
func (s *session) resolve(ctx context.Context, kubernetes kubebin.Request, like []lock.Container) (pinned lock.Lock, err error) {
	bp := s.blueprint
	pinned = lock.Lock{Version: lock.Version, Request: requestOf(bp, kubernetes.Version, bp.Kubernetes.Source), Distro: bp.Distro, Arch: s.arch}
	// The user's own programs and images come first, as they are the likeliest to be wrong.
	if pinned.Kubernetes, err = s.resolveKubernetes(ctx, kubernetes); err != nil {
		return pinned, err
	}
	var errs []error
	for i, wanted := range bp.Containers {
		index := ""
		if like != nil {
			index = like[i].Index
		}
		image, err := s.resolveContainer(ctx, wanted, index)
		pinned.Containers, errs = append(pinned.Containers, image), append(errs, err)
	}
	if err := errors.Join(errs...); err != nil {
		return pinned, err
	}
	packages, err := s.resolvePackages(ctx)
	if err != nil {
		return pinned, err
	}
	s.noteAge(packages.Date)
	pinned.Created, pinned.Debian, pinned.RPM = packages.Date, packages.Debian, packages.RPM
	if s.needsCrossTools() {
		pinned.Debian.CrossTools, err = s.resolveCrossTools(ctx)
	}
	return pinned, err
}

// noteAge mentions packages that may lack security fixes, as a lock or a mirror is old.
func (s *session) noteAge(index time.Time) {
	const day = 24 * time.Hour
	if age := time.Since(index); age > 30*day {
		s.progress.Notice(fmt.Sprintf("the package index is %d days old: 'imgbuild lock --update' takes newer packages", age/day))
	}
}

type pinnedPackages struct {
	Debian lock.Debian
	RPM    lock.RPM `json:",omitzero"`
	Date   time.Time
}

// keepingDateOf spares a new image when only the index is newer: its date is in every stage.
func (p pinnedPackages) keepingDateOf(before pinnedPackages) pinnedPackages {
	same := p
	same.Date = before.Date
	if cache.KeyOf(same) == cache.KeyOf(before) {
		return before
	}
	return p
}

func (s *session) resolvePackages(ctx context.Context) (pinnedPackages, error) {
	bp := s.blueprint
	key := cache.KeyOf(struct {
		Distro, Arch string
		NoSecurity   bool
		Own          []string
		Packages     []blueprint.Package
		Repositories []blueprint.Repository
	}{bp.Distro, s.arch, debian.WithoutSecurityUpdates(), append(debian.Selection(s.arch), s.ownRPMs()...), sortedPackages(bp), bp.Customizations.Repositories})
	return remember(ctx, s, key, func(last pinnedPackages) (p pinnedPackages, err error) {
		if isRPM(bp) {
			p, err = s.resolveRPM(ctx)
		} else {
			p.Debian, p.Date, err = s.archive.Resolve(ctx, bp)
		}
		if err != nil {
			return p, err
		}
		return p.keepingDateOf(last), s.refuseDowngrade(ctx, last, p)
	})
}

func (s *session) ownRPMs() []string {
	if !isRPM(s.blueprint) {
		return nil
	}
	return rpmostree.Requires()
}

// resolveContainer chooses from the list of platforms with that digest, if one is given, as the tag may have moved.
func (s *session) resolveContainer(ctx context.Context, wanted blueprint.Container, index string) (lock.Container, error) {
	if container.IsLocal(wanted.Source) {
		return container.Resolve(ctx, s.cache, wanted, s.arch)
	}
	key := cache.KeyOf(append([]string{s.arch, wanted.Source + index, wanted.Name}, container.MirrorsOf(wanted.Source, s.registries)...))
	return remember(ctx, s, key, func(lock.Container) (pinned lock.Container, err error) {
		err = s.progress.Step("Fetching "+wanted.Source, func() error {
			pinned, err = container.ResolveIn(ctx, s.cache, wanted, index, s.arch, s.registries...)
			return err
		})
		return pinned, err
	})
}

// download brings what a lock names into the cache, so that a build needs no network.
func (s *session) download(ctx context.Context, pinned lock.Lock) error {
	if err := s.archive.Download(ctx, pinned.Debian.Downloads()); err != nil {
		return err
	}
	if _, err := s.fetchKubernetes(ctx, pinned.Kubernetes, nil); err != nil {
		return err
	}
	scratch, remove, err := s.cache.Scratch()
	if err != nil {
		return err
	}
	defer remove()
	for index, image := range pinned.Containers {
		if _, err := container.Export(ctx, s.cache, s.blueprint.Containers[index], image, s.arch, scratch, s.registries...); err != nil {
			return err
		}
	}
	return nil
}

func sortedPackages(bp *blueprint.Blueprint) []blueprint.Package {
	return slices.SortedFunc(slices.Values(bp.Packages), func(a, b blueprint.Package) int { return strings.Compare(a.Name, b.Name) })
}
