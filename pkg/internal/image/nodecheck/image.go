package nodecheck

import (
	"cmp"
	"slices"

	"imgbuild/internal/osimage/containerdconf"
	"imgbuild/internal/osimage/cpuarch"
	"imgbuild/internal/osimage/distro"
	"imgbuild/pkg/blueprint"
	"imgbuild/pkg/internal/input/field"
)

const agentUnit = "imgbuild-firstboot.service"

// Image is what is known of the OS beneath a config. Only what is surely missing is refused.
type Image struct {
	Distro string
	// Arch is empty until the image or its blueprint tells.
	Arch string
	// Kubernetes is empty while a lock may still choose the version.
	Kubernetes string
	// Packages are all that are installed if Resolved is set. Otherwise they are those that a blueprint adds to the role's.
	Packages []string
	Resolved bool
	// Units and Paths are nil until the OS is built, and on an RPM base.
	Units []string
	Paths map[string]field.Entry
	// Kubeadm says that the image is made for kubeadm to join.
	Kubeadm bool
	// Assumed says that no blueprint was named, and this is the role's own image.
	Assumed bool
}

// rolePackages bring none of the software in the table.
var rolePackages = []string{"openssh-server", "sudo"}

// ImageOf describes the image that a blueprint will give.
func ImageOf(bp *blueprint.Blueprint) Image {
	image := Image{Distro: cmp.Or(bp.Distro, distro.Debian), Kubeadm: bp.Kubernetes.Kubeadm}
	image.Arch, _ = cpuarch.Parse(bp.Architecture)
	if bp.SetsKubernetesVersion() {
		image.Kubernetes = bp.Kubernetes.Version
	}
	for _, pkg := range bp.Packages {
		if !slices.Contains(rolePackages, pkg.Name) {
			image.Packages = append(image.Packages, pkg.Name)
		}
	}
	return image
}

func (i Image) isRPM() bool { return distro.Of(i.Distro).RPM }

func (i Image) hasPath(name string) bool {
	_, found := i.Paths[field.RealPath(name)]
	return found
}

// listsPrograms does not hold for an image of an earlier release.
func (i Image) listsPrograms() bool { return i.hasPath("/usr/bin") }

// predatesDropIns holds for an image of an earlier release, which reads neither containerd's drop-ins nor /etc/sysctl.conf.
func (i Image) predatesDropIns() bool {
	return i.hasPath(containerdconf.Path) && !i.hasPath(containerdconf.DropInDir+"/README")
}

// agentRuns is false on a node that something else joins, such as kubeadm.
func (c *checker) agentRuns() bool {
	if c.image.Units != nil && !c.image.hasPath(unitDir+"/multi-user.target.wants/"+agentUnit) {
		return false
	}
	return !slices.ContainsFunc(c.Units, func(unit Unit) bool { return unit.Name == agentUnit && (unit.Disabled || unit.Masked) })
}
