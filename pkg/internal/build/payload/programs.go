package payload

import (
	"path"
	"slices"

	"imgbuild/internal/stack"
	"imgbuild/pkg/internal/build/guest"
	"imgbuild/pkg/nodeconfig"
)

// Program is an executable in an OS that no package brings. Several may be one binary.
type Program struct {
	Name string
	// Path is its place in the OS. It is empty for one that is only in a container image.
	Path string
	// Guest is what imgbuild has of it.
	Guest guest.Program
	// RPM names the package of an RPM base that takes its place, if that is installed.
	RPM string

	// Source is the file on the host, and Digest its SHA-256.
	Source, Digest string
	Version        string
}

// IsKubernetes holds for a program that a blueprint may take from elsewhere.
func (p Program) IsKubernetes() bool { return p.Guest.Module == guest.KubernetesNode.Module }

// Programs are those of one OS.
type Programs []Program

// Named returns a program, or the zero value.
func (p Programs) Named(name string) Program {
	if i := slices.IndexFunc(p, func(program Program) bool { return program.Name == name }); i >= 0 {
		return p[i]
	}
	return Program{}
}

// ProgramsOf lists a role's programs, without their sources. withKubeadm gives a worker kubeadm and kubectl.
func ProgramsOf(role nodeconfig.Role, withKubeadm bool, line stack.Line) Programs {
	isControlPlane := role == nodeconfig.ControlPlane
	kubernetes := guest.KubernetesNode
	if isControlPlane || withKubeadm {
		kubernetes = guest.KubernetesAll
	}
	onHost := func(name string, from guest.Program, rpm string) Program {
		return Program{Name: name, Path: "/usr/bin/" + name, Guest: from, RPM: rpm}
	}
	programs := Programs{
		onHost(guest.Agent.File, guest.Agent, ""),
		onHost("kubelet", kubernetes, ""),
		onHost("crictl", guest.CRICtl, "cri-tools"),
		onHost("containerd", guest.Containerd, "containerd"),
		onHost("ctr", guest.Containerd, "containerd"),
		onHost(guest.Shim.File, guest.Shim, "containerd"),
		{Name: "runc", Path: "/usr/sbin/runc", Guest: guest.Runc, RPM: "runc"},
		{Name: "kube-proxy", Guest: kubernetes},
		{Name: guest.Routes.File, Guest: guest.Routes},
		{Name: guest.Policy.File, Path: nodeconfig.CNIDir + "/" + guest.Policy.File, Guest: guest.Policy},
		{Name: guest.CoreDNS.File, Guest: guest.CoreDNS},
	}
	for _, plugin := range stack.CNIPluginPackages {
		name := path.Base(plugin)
		programs = append(programs, Program{Name: name, Path: nodeconfig.CNIDir + "/" + name, Guest: guest.CNIPlugin(name), RPM: "containernetworking-plugins"})
	}
	if isControlPlane || withKubeadm {
		programs = append(programs, onHost("kubeadm", kubernetes, ""), onHost("kubectl", kubernetes, ""))
	}
	if isControlPlane {
		etcd := guest.Etcd(line.Etcd)
		programs = append(programs, onHost(guest.Controller.File, guest.Controller, ""), onHost("etcdutl", etcd, ""), Program{Name: "etcd", Guest: etcd})
		programs = append(programs, Program{Name: guest.MetricsServer.File, Guest: guest.MetricsServer})
		for _, name := range staticPodPrograms {
			programs = append(programs, Program{Name: name, Guest: kubernetes})
		}
	}
	return programs
}

var staticPodPrograms = []string{"kube-apiserver", "kube-controller-manager", "kube-scheduler"}
