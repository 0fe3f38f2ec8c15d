package release

import (
	"fmt"
	"time"

	"imgbuild/internal/kube/skew"
	"imgbuild/internal/stack"
	"imgbuild/internal/text/problem"
	"imgbuild/pkg/nodeconfig"
)

// OS is what a node runs, or has run.
type OS struct {
	Commit string `json:"commit"`
	// Sequence is 0 for a commit that is not known to be a release.
	Sequence   int             `json:"sequence,omitempty"`
	Role       nodeconfig.Role `json:"role"`
	Name       string          `json:"name"`
	Distro     string          `json:"distro"`
	Arch       string          `json:"arch"`
	Kubernetes string          `json:"kubernetes"`
	Etcd       string          `json:"etcd,omitempty"`
	Created    time.Time       `json:"created"`
	// ManagesKeys is that of nodeconfig.Image.
	ManagesKeys bool `json:"managesKeys,omitempty"`
}

// OSOf describes a commit by the description in it.
func OSOf(commit string, image nodeconfig.Image) OS {
	return OS{commit, 0, image.Role, image.Name, image.Distro, image.Arch, image.Kubernetes, image.EtcdTag, image.Created, image.ManagesKeys}
}

// OS is what a node runs once it has taken the release.
func (r Release) OS() OS {
	return OS{r.Commit, r.Sequence, r.Role, r.Name, r.Distro, r.Arch, r.Kubernetes, r.Etcd, r.Created, r.ManagesKeys}
}

func (o OS) String() string {
	if o.Sequence == 0 {
		return fmt.Sprintf("commit %.12s", o.Commit)
	}
	return fmt.Sprint("release ", o.Sequence)
}

// Numbered gives an OS that came on an image the number that its commit has in an index.
func (o OS) Numbered(x Index) OS {
	if known, found := x.WithCommit(o.Commit); found {
		o.Sequence = max(o.Sequence, known.Sequence)
	}
	return o
}

// CheckFollows fails unless a node that runs from may move to the release.
func (r Release) CheckFollows(from OS) error {
	switch {
	case r.Role != from.Role:
		return fmt.Errorf("%s is for the role %s, and this is a %s: release a build of that role", r, r.Role, from.Role)
	case r.Arch != from.Arch:
		return problem.Errorf("%s is for %s, and this node is %s", r, r.Arch, from.Arch).WithRemedy("release a build with --arch=%s", from.Arch)
	case !r.IsFor(from):
		return fmt.Errorf("%s is of the blueprint %s, and this node of %s: release that one, or give 'imgbuild release create' --replaces %[3]s",
			r, r.Name, from.Name)
	case r.Distro != from.Distro:
		return problem.Errorf("%s is %s, and this node runs %s", r, r.Distro, from.Distro).WithRemedy("re-image it")
	case r.Sequence <= from.Sequence:
		return problem.Errorf("%s is no newer than %s, which this node runs", r, from).
			WithRemedy("use 'imgbuild upgrade rollback', or release the old build again")
	case from.Sequence == 0 && r.Created.Before(from.Created):
		// Its number is unknown, so an old release that is played back must be told by its date.
		return fmt.Errorf("%s has packages of %s, older than this node's of %s: release a newer build",
			r, r.Created.Format(time.DateOnly), from.Created.Format(time.DateOnly))
	}
	return from.CheckDataMoves(r.OS())
}

// CheckDataMoves fails where a control plane's data could not go along to another OS.
func (o OS) CheckDataMoves(to OS) error {
	if o.Role != nodeconfig.ControlPlane {
		return nil
	}
	for _, part := range []struct{ name, from, to string }{{"Kubernetes", o.Kubernetes, to.Kubernetes}, {"etcd", o.Etcd, to.Etcd}} {
		if from, to := skew.MinorOf(part.from), skew.MinorOf(part.to); to.Before(from) {
			return problem.Errorf("%s %s may have stored data that %s cannot read", part.name, from, to).
				WithRemedy("go forward with a new release, or re-image the control planes and run 'imgbuild cluster restore' with a snapshot from before")
		}
	}
	if from, to := skew.MinorOf(o.Kubernetes), skew.MinorOf(to.Kubernetes); from.Next().Before(to) {
		return problem.Errorf("a control plane cannot skip from Kubernetes %s to %s", from, to).
			WithRemedy("upgrade to %s first, as 'imgbuild upgrade plan' shows", from.Next())
	}
	return stack.CheckEtcdStep(o.Etcd, to.Etcd)
}

// CheckManagesKeys is for a control plane that has encrypted Secrets or rotated CAs, and is to move to this OS.
func (o OS) CheckManagesKeys() error {
	if o.ManagesKeys {
		return nil
	}
	return problem.Errorf("%s cannot read this cluster's encrypted Secrets or use its rotated keys", o).
		WithRemedy("go forward with a release that this imgbuild has built")
}
