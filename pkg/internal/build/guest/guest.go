// Package guest finds the programs that are installed with imgbuild and go into images.
package guest

import (
	"debug/buildinfo"
	"debug/elf"
	"os"
	"path/filepath"
	"runtime/debug"
	"slices"
	"strings"

	"imgbuild/internal/api/attachment"
	"imgbuild/internal/kube/skew"
	"imgbuild/internal/osimage/cpuarch"
	"imgbuild/internal/stack"
	"imgbuild/internal/text/problem"
)

// dirVariable overrides where the programs are.
const dirVariable = "IMGBUILD_GUEST_DIR"

// Program is a file in the folder.
type Program struct {
	File string
	// Module is the Go module that it has to be built from, at Version. The others have neither.
	Module, Version string
}

// The programs.
var (
	Agent      = Program{File: "imgbuild-firstboot"}
	Boot       = Program{File: "imgbuild-boot"}
	Controller = Program{File: "imgbuild-controller"}
	Routes     = Program{File: "imgbuild-routes"}
	Policy     = Program{File: attachment.Plugin}
	CoreDNS    = Program{File: "coredns"}
	Ignition   = Program{File: "ignition"}

	// KubernetesNode is the kubelet and kube-proxy, and KubernetesAll is all seven programs.
	KubernetesNode = Program{"kubernetes-node", "k8s.io/kubernetes", stack.Default().Kubernetes}
	KubernetesAll  = Program{"kubernetes-all", KubernetesNode.Module, KubernetesNode.Version}
	CRICtl         = Program{"crictl", "sigs.k8s.io/cri-tools", stack.CRITools}
	MetricsServer  = Program{"metrics-server", "sigs.k8s.io/metrics-server", stack.MetricsServer}
	// Containerd is ctr too.
	Containerd = Program{"containerd", "github.com/containerd/containerd/v2", stack.Containerd}
	Shim       = Program{"containerd-shim-runc-v2", Containerd.Module, Containerd.Version}
	Runc       = Program{"runc", "github.com/opencontainers/runc", stack.Runc}
)

// Etcd returns the program that is both etcd and etcdutl of that version.
func Etcd(version string) Program {
	return Program{"etcd-" + skew.MinorOf(version).String(), "go.etcd.io/etcd/server/v3", version}
}

// CNIPlugin returns one of stack.CNIPluginPackages by its name.
func CNIPlugin(name string) Program {
	return Program{"cni/" + name, "github.com/containernetworking/plugins", stack.CNIPlugins}
}

// Dir has the programs of one architecture.
type Dir struct{ Folder, Arch string }

// Find looks where 'make build' and 'make install' put the programs for an architecture.
func Find(arch string) (Dir, error) {
	folder := os.Getenv(dirVariable)
	if folder == "" {
		self, err := os.Executable()
		if err != nil {
			return Dir{}, err
		}
		folder = filepath.Join(filepath.Dir(self), "..", "lib", "imgbuild", arch)
	} else if slices.Contains(cpuarch.Names, filepath.Base(folder)) {
		folder = filepath.Join(folder, "..", arch)
	}
	folder, err := filepath.Abs(folder)
	return Dir{folder, arch}, err
}

// Path returns where a program is.
func (d Dir) Path(program Program) string { return filepath.Join(d.Folder, program.File) }

// Check fails unless each program is there, and has the version that an image would say it has.
func (d Dir) Check(programs ...Program) error {
	var missing []string
	for _, program := range programs {
		if info, err := os.Stat(d.Path(program)); err != nil || !info.Mode().IsRegular() {
			folder, _, _ := strings.Cut(program.File, "/")
			missing = append(missing, folder)
		} else if arch := archOf(d.Path(program)); arch != "" && arch != d.Arch {
			return problem.Errorf("%s is built for %s, and the image is for %s", d.Path(program), arch, d.Arch).
				WithRemedy("set %s to the folder of that architecture, or unset it", dirVariable)
		} else if program.Module != "" && !d.isBuiltFromItsModule(program) {
			return problem.Errorf("%s is not built from %s %s", d.Path(program), program.Module, program.Version).
				WithRemedy("install imgbuild again, or in a checkout run 'make pin build'")
		}
	}
	if len(missing) == 0 {
		return nil
	}
	slices.Sort(missing)
	return problem.Errorf("programs that go into images are missing from %s (%s)", d.Folder, strings.Join(slices.Compact(missing), ", ")).
		WithRemedy("run 'make build ARCH=%s', and 'make install' if you installed imgbuild, or set %s", d.Arch, dirVariable)
}

// archOf returns "" for a file that is no ELF program.
func archOf(path string) string {
	file, err := elf.Open(path)
	if err != nil {
		return ""
	}
	defer file.Close()
	return cpuarch.OfELF(file.Machine)
}

func (d Dir) isBuiltFromItsModule(program Program) bool {
	info, err := buildinfo.ReadFile(d.Path(program))
	return err == nil && slices.ContainsFunc(append(info.Deps, &info.Main), func(module *debug.Module) bool {
		return module.Path == program.Module && module.Version == "v"+program.Version
	})
}
