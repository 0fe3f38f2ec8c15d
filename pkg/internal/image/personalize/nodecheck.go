package personalize

import (
	"github.com/coreos/ignition/v2/config/v3_5/types"

	"imgbuild/internal/osimage/distro"
	"imgbuild/internal/text/problem"
	"imgbuild/pkg/internal/image"
	"imgbuild/pkg/internal/image/ignition"
	"imgbuild/pkg/internal/image/nodecheck"
)

// settleFiles checks the user's files as far as a blueprint tells, and links those that the node would pass over.
func (r *renderer) settleFiles(embedded types.Config) {
	r.image = nodecheck.Image{Distro: distro.Debian}
	r.userFiles = nodecheck.Config{Network: r.Node.Network}
	if bp := r.target.Blueprint; bp != nil {
		r.image = nodecheck.ImageOf(bp)
		r.userFiles.AddBlueprint(bp)
	}
	r.userFiles.AddIgnition(ignition.Merge(embedded, r.declared), r.needs)
	if r.target.Blueprint != nil {
		r.problems.Add(nodecheck.Check(r.userFiles, r.image))
	}
	for _, notice := range nodecheck.Notices(r.userFiles, r.image) {
		r.note(notice.Error())
	}
	r.layer(types.Config{Storage: types.Storage{Links: r.userFiles.Links()}})
}

// CheckImage holds the config against the OS that it goes with.
func (r Result) CheckImage(info image.Info) error {
	image := r.image
	image.Kubernetes, image.Units, image.Paths = info.Image.Kubernetes, info.Units, info.Paths
	image.Arch = info.Image.Arch
	image.Packages, image.Resolved = nil, len(info.Packages) > 0
	for _, pkg := range info.Packages {
		image.Packages = append(image.Packages, pkg.Name)
	}
	var problems problem.List
	problems.Add(r.Check(info.Units, info.Users, info.Groups))
	problems.Add(r.CheckPaths(info.Paths))
	problems.Add(nodecheck.Check(r.userFiles, image))
	return problems.Err()
}

// CheckPackages is CheckImage for an OS of which only the packages are known.
func (r Result) CheckPackages(installed []string) error {
	image := r.image
	image.Packages, image.Resolved = installed, true
	return nodecheck.Check(r.userFiles, image)
}
