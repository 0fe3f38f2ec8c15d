package build

import (
	"cmp"
	"context"
	"fmt"
	"path/filepath"
	"time"

	"imgbuild/internal/stack"
	"imgbuild/internal/text/problem"
	"imgbuild/pkg/internal/build/kubebin"
	"imgbuild/pkg/internal/build/lock"
	"imgbuild/pkg/internal/cache"
)

// kubernetesRequest is what the blueprint asks for.
func (s *session) kubernetesRequest() kubebin.Request {
	wanted := s.blueprint.Kubernetes
	return kubebin.Request{Version: wanted.Version, Source: cmp.Or(wanted.Source, kubebin.DefaultSource(wanted.Version)), Arch: s.arch}
}

// updatedKubernetes is what an update takes in place of pinned. named is a version from the command line, if any.
// A cluster cannot follow a jump to the default, so the minor version moves only when someone asks for that.
func (s *session) updatedKubernetes(pinned lock.Kubernetes, named string) (kubebin.Request, error) {
	request, bp := s.kubernetesRequest(), s.blueprint
	switch {
	case named != "" && bp.SetsKubernetesVersion() && named != request.Version:
		file, line := bp.Where("kubernetes.version", "")
		return request, problem.Problem{File: file, Line: line, Field: "kubernetes.version", Cause: "the blueprint asks for Kubernetes " + request.Version,
			Remedy: "write " + named + " there, or remove the key so that the lock decides"}
	case named != "":
		request.Version = named
	case !bp.SetsKubernetesVersion() && pinned.Version != "" && !stack.IsPatchOf(request.Version, pinned.Version):
		request.Version = pinned.Version
	}
	request.Source = cmp.Or(bp.Kubernetes.Source, kubebin.DefaultSource(request.Version))
	if bp.Kubernetes.Source == "" && request.Version == pinned.Version && pinned.Source == kubebin.CondaForge {
		request.Source = pinned.Source
	}
	return request, nil
}

func (s *session) resolveKubernetes(ctx context.Context, request kubebin.Request) (lock.Kubernetes, error) {
	if _, err := stack.LineOf(request.Version); err != nil {
		return lock.Kubernetes{}, err
	}
	if request.Source == kubebin.Bundled || filepath.IsAbs(request.Source) {
		return kubebin.Resolve(ctx, s.cache, request)
	}
	return remember(ctx, s, cache.KeyOf(request), func(lock.Kubernetes) (pinned lock.Kubernetes, err error) {
		err = s.progress.Step("Fetching Kubernetes "+request.Version+" from "+request.Source, func() error {
			pinned, err = kubebin.Resolve(ctx, s.cache, request)
			return err
		})
		return pinned, err
	})
}

// noteEnd mentions a Kubernetes that upstream no longer fixes.
func (s *session) noteEnd(pinned lock.Kubernetes) {
	notice := stack.EndNotice(pinned.Version, time.Now())
	switch newest := stack.Default().Minor(); {
	case notice == "":
	case stack.EndNotice(stack.Default().Kubernetes, time.Now()) != "":
		s.progress.Notice(notice + ": use a newer imgbuild")
	default:
		s.progress.Notice(fmt.Sprintf("%s: 'imgbuild upgrade plan' shows a cluster's way to %s", notice, newest))
	}
}
