// Package build is the way from a blueprint to finished media:
//
//	blueprint -> lock -> system -> blank medium -> personalised medium
//
// All but the last step are cached by content, and never see a secret.
package build

import (
	"fmt"
	"slices"
	"strings"

	"imgbuild/internal/osimage/distro"
	"imgbuild/internal/text/problem"
	"imgbuild/pkg/blueprint"
	"imgbuild/pkg/internal/build/debian"
	"imgbuild/pkg/internal/build/rpmostree"
	"imgbuild/pkg/internal/cache"
	"imgbuild/pkg/internal/progress"
	"imgbuild/pkg/nodeconfig"
)

// arch is the one architecture that is built today.
const arch = "amd64"

// Source says what an OS is made from.
type Source struct {
	Role nodeconfig.Role
	// Blueprint is the user's file, if any.
	Blueprint string
	// Distro overrides the blueprint's.
	Distro string
	// Lock is the user's file. Empty means lock.DefaultFile, if it is there.
	Lock string
}

func (s Source) load() (*blueprint.Blueprint, error) {
	var problems problem.List
	if s.Distro != "" && !slices.Contains(distro.Names, s.Distro) {
		problems.Add(problem.Problem{Field: "--distro", Cause: fmt.Sprintf("there is no base %q", s.Distro), Remedy: "use " + strings.Join(distro.Names, ", ")})
	}
	bp, err := blueprint.LoadFor(s.Distro, s.Role, s.Blueprint)
	if problems.Add(err); err == nil && isRPM(bp) {
		problems.Add(rpmostree.CheckBuiltIn())
	}
	return bp, problems.Err()
}

func isRPM(bp *blueprint.Blueprint) bool { return distro.Of(bp.Distro).RPM }

// session is what the steps of one command share.
type session struct {
	blueprint *blueprint.Blueprint
	cache     *cache.Cache
	progress  *progress.Display
	archive   *debian.Archive
	options   LockOptions
}

func newSession(bp *blueprint.Blueprint, display *progress.Display) (*session, error) {
	store, err := cache.Open()
	if err != nil {
		return nil, err
	}
	archive := &debian.Archive{Cache: store, Progress: display, Arch: arch}
	return &session{blueprint: bp, cache: store, progress: display, archive: archive}, nil
}
