package stack

import (
	"fmt"
	"regexp"
	"slices"
	"strings"
	"time"

	"golang.org/x/mod/semver"

	"imgbuild/internal/kube/skew"
	"imgbuild/internal/text/problem"
)

// Line is one minor version of Kubernetes.
type Line struct {
	// Kubernetes is the patch that is taken when only the minor version is named.
	Kubernetes string `json:"kubernetes"`
	// Etcd is what its control planes run.
	Etcd string `json:"etcd"`
	// Ends is the last day of upstream's security fixes, as YYYY-MM-DD.
	Ends string `json:"ends"`
}

// Default returns the line whose programs come with imgbuild.
func Default() Line { return Lines[len(Lines)-1] }

// Minor returns the line's version without its patch level.
func (l Line) Minor() skew.Minor { return skew.MinorOf(l.Kubernetes) }

// LineOf returns the line of a Kubernetes version, or an error if imgbuild does not take it.
func LineOf(version string) (Line, error) {
	minor := skew.MinorOf(version)
	if i := slices.IndexFunc(Lines, func(l Line) bool { return l.Minor() == minor }); i >= 0 {
		return Lines[i], nil
	}
	oldest, newest := Lines[0].Minor(), Default().Minor()
	if newest.Before(minor) {
		return Line{}, problem.Errorf("Kubernetes %s is too new for this imgbuild", version).
			WithRemedy("use %s to %s, or a newer imgbuild", oldest, newest)
	}
	return Line{}, problem.Errorf("Kubernetes %s is too old", version).WithRemedy("use %s to %s", oldest, newest)
}

// EndNotice returns a sentence if upstream has ended that Kubernetes version by now, and otherwise "".
func EndNotice(version string, now time.Time) string {
	minor := skew.MinorOf(version)
	line, err := LineOf(version)
	switch {
	case err == nil && now.UTC().Format(time.DateOnly) > line.Ends:
		return fmt.Sprintf("Kubernetes %s ended on %s, and gets no more security fixes", minor, line.Ends)
	case minor != skew.Minor{} && minor.Before(Lines[0].Minor()):
		return fmt.Sprintf("Kubernetes %s has ended, and gets no more security fixes", minor)
	}
	return ""
}

// Etcds returns each version of etcd that comes with imgbuild, oldest first.
func Etcds() (versions []string) {
	for _, line := range Lines {
		versions = append(versions, line.Etcd)
	}
	return slices.Compact(versions)
}

var kubernetesVersion = regexp.MustCompile(`^1\.[1-9]\d{0,3}(\.(0|[1-9]\d{0,3}))?$`)

// ParseKubernetes reads a version that imgbuild takes. One without a patch level gets its line's.
func ParseKubernetes(text string) (string, error) {
	version := strings.TrimPrefix(strings.TrimSpace(text), "v")
	if !kubernetesVersion.MatchString(version) {
		return "", problem.Errorf("%.100q is not a Kubernetes release", text).WithRemedy("write it as in %q", Default().Kubernetes)
	}
	line, err := LineOf(version)
	if err == nil && version == line.Minor().String() {
		version = line.Kubernetes
	}
	return version, err
}

// IsPatchOf reports whether version is other, or a later patch of it. A suffix such as "-0" does not count.
func IsPatchOf(version, other string) bool {
	plain := func(text string) string {
		text, _, _ = strings.Cut(strings.TrimPrefix(text, "v"), "-")
		return "v" + text
	}
	return skew.MinorOf(version) == skew.MinorOf(other) && semver.Compare(plain(version), plain(other)) >= 0
}
