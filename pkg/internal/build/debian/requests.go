package debian

import (
	"context"
	"errors"
	"os/exec"
	"regexp"
	"slices"
	"strings"

	"imgbuild/internal/text/problem"
	"imgbuild/pkg/blueprint"
	"imgbuild/pkg/internal/build/lock"
)

// unmetDependency matches a line of apt's such as " chrony : Conflicts: time-daemon".
var unmetDependency = regexp.MustCompile(`(?m)^ +(\S+) : (Conflicts|Breaks|Depends|PreDepends): (\S+)`)

// explainConflict returns a problem for each of the blueprint's packages that cannot be installed beside the base.
// wanted has the request for each of them. It returns nil if they conflict only with each other.
func (a *Archive) explainConflict(ctx context.Context, bp *blueprint.Blueprint, wanted []string) error {
	var problems problem.List
	for index, pkg := range bp.Packages {
		_, err := a.list(ctx, "install", append(basePackages(wanted), wanted[index]))
		if !errors.As(err, new(*exec.ExitError)) {
			continue
		}
		cause, remedy := pkg.Name+" cannot be installed beside the packages that every node needs", "remove it"
		if match := unmetDependency.FindStringSubmatch(err.Error()); match != nil {
			cause += " (" + match[1] + " " + strings.ToLower(match[2]) + ": " + match[3] + ")"
			if match[3] == "time-daemon" {
				remedy = "use chrony, which takes the place of systemd-timesyncd, or only set customizations.timezone.ntpservers"
			}
		}
		file, line := bp.Where("packages", pkg.Name)
		problems.Add(problem.Problem{File: file, Line: line, Field: "packages", Cause: cause, Remedy: remedy})
	}
	return problems.Err()
}

// LostWithout says what a node lacks if it is built without the missing packages. ok is false if no node can be
// built without them.
func LostWithout(missing []string) (lost []string, ok bool) {
	for _, name := range missing {
		if optionalPackages[name] == "" {
			return nil, false
		}
		lost = append(lost, optionalPackages[name])
	}
	return lost, true
}

// MergeVMwareSet moves the set that earlier releases installed only in an OVA into the system. No version changes.
func MergeVMwareSet(pinned lock.Debian) lock.Debian {
	merged := func(pkg lock.Package) bool { return slices.Contains(pinned.VMware, pkg) }
	pinned.System = slices.SortedFunc(slices.Values(slices.Concat(pinned.System, pinned.VMware)), byName)
	pinned.Initramfs = slices.DeleteFunc(slices.Clone(pinned.Initramfs), merged)
	pinned.ControlPlane = slices.DeleteFunc(slices.Clone(pinned.ControlPlane), merged)
	pinned.Sealed = slices.DeleteFunc(slices.Clone(pinned.Sealed), merged)
	pinned.VMware = nil
	return pinned
}
