package build

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"

	"imgbuild/internal/osimage/cpuarch"
	"imgbuild/internal/osimage/distro"
	"imgbuild/internal/text/problem"
	"imgbuild/pkg/internal/build/debian"
	"imgbuild/pkg/internal/build/kubebin"
	"imgbuild/pkg/internal/build/lock"
)

// lockUse says what a command needs of a lock file, and may do to it.
type lockUse struct {
	// path is the user's file. Empty means lock.DefaultFile, if it is there.
	path string
	uses []debian.Use
	// frozen forbids any change to the file.
	frozen bool
	// mustSave fails the command when additions cannot be written.
	mustSave bool
}

// complete adds to the lock in file what this release needs and the one that wrote it did
// not. Every pin stays.
func (s *session) complete(ctx context.Context, file string, pinned lock.Lock, use lockUse) (lock.Lock, error) {
	var packages []string
	if !distro.Of(pinned.Distro).RPM {
		pinned.Debian = debian.MergeVMwareSet(pinned.Debian)
		packages = debian.Missing(pinned.Debian, s.arch, use.uses...)
	}
	programs := kubebin.Missing(pinned.Kubernetes)
	var tools []string
	if s.needsCrossTools() && len(pinned.Debian.CrossTools) == 0 {
		tools = []string{"the build tools for an " + cpuarch.Host + " host"}
	}
	if len(packages)+len(programs)+len(tools) == 0 {
		return pinned, nil
	}
	lacks := "the lock lacks " + strings.Join(slices.Concat(packages, programs, tools), ", ") + ", which this release needs"
	if lost, ok := debian.LostWithout(packages); use.frozen && ok && len(programs)+len(tools) == 0 {
		s.progress.Notice(fmt.Sprintf("%s: the lock lacks %s, and --frozen forbids a change, so the image goes without %s: "+
			"run 'imgbuild lock' with the same --blueprint and --lock, which keeps every pin", file, strings.Join(packages, ", "), strings.Join(lost, ", ")))
		return pinned, nil
	}
	if use.frozen {
		return pinned, problem.Problem{File: file, Cause: lacks + ", and --frozen forbids a change",
			Remedy: "run 'imgbuild lock' with the same --blueprint and --lock, which adds that and keeps every pin"}
	}
	s.progress.Notice(fmt.Sprintf("%s: %s: adding that, and keeping every pin", file, lacks))
	var err error
	if len(packages) > 0 {
		pinned.Debian, err = s.archive.Complete(ctx, pinned.Debian)
	}
	if err == nil && len(tools) > 0 {
		pinned.Debian.CrossTools, err = s.resolveCrossTools(ctx)
	}
	if err == nil {
		pinned.Kubernetes, err = kubebin.Complete(ctx, s.cache, pinned.Kubernetes, s.kubernetesRequest())
	}
	if errors.Is(err, debian.ErrPinsInTheWay) {
		return pinned, fmt.Errorf("%s: run 'imgbuild lock --update' with the same --blueprint and --lock: %s, and %w", file, lacks, err)
	} else if err != nil {
		return pinned, fmt.Errorf("%s: %s: %w", file, lacks, err)
	}
	return pinned, s.saveAdditions(file, pinned, use)
}

func (s *session) saveAdditions(file string, pinned lock.Lock, use lockUse) error {
	err := pinned.Write(file)
	if err == nil || use.mustSave {
		return err
	}
	s.progress.Notice(fmt.Sprintf("the additions hold for this build only (%v): run 'imgbuild lock' where the file can be written", err))
	return nil
}
