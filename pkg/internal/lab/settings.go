package lab

import (
	"fmt"
	"slices"

	"imgbuild/internal/osimage/cpuarch"
	"imgbuild/internal/text/problem"
	"imgbuild/pkg/internal/vm"
	"imgbuild/pkg/nodeconfig"
)

// MaxWorkers is how many addresses a lab's network keeps for them.
const MaxWorkers = 50

// The accelerators.
const (
	Auto      = "auto"
	KVM       = "kvm"
	Emulation = "emulation"
)

// Settings are what the user has asked for. Paths are absolute.
type Settings struct {
	Provider string `json:"provider"`
	// URI is libvirt's.
	URI           string `json:"uri,omitempty"`
	Accelerator   string `json:"accelerator"`
	ControlPlanes int    `json:"controlPlanes"`
	Workers       int    `json:"workers"`
	// Size is for both roles. A zero in it stands for the role's default.
	Size      vm.Size `json:"size"`
	Blueprint string  `json:"blueprint,omitempty"`
	Lock      string  `json:"lock,omitempty"`
	// Arch is that of the images that the lab builds. Empty leaves it to the blueprint.
	Arch string `json:"arch,omitempty"`
	// Cluster is a site's directory, whose settings, manifests and charts the lab runs.
	Cluster string `json:"cluster,omitempty"`
	// Images take the place of building their roles.
	Images  []string `json:"images,omitempty"`
	Configs []string `json:"configs,omitempty"`
	Labels  []string `json:"labels,omitempty"`
}

// Defaults are the settings of a new lab.
func Defaults() Settings {
	return Settings{Provider: QEMU, Accelerator: Auto, ControlPlanes: 1, Workers: 2}
}

// Check names each problem by its flag.
func (s Settings) Check() error {
	var problems problem.List
	need := func(holds bool, flag, remedy string, args ...any) {
		if !holds {
			problems.Add(problem.Problem{Field: flag, Cause: "the value is out of range", Remedy: fmt.Sprintf(remedy, args...)})
		}
	}
	need(formats[s.Provider] != nil, "--provider", "use %s, %s or %s", QEMU, Libvirt, Namespace)
	need(slices.Contains([]string{Auto, KVM, Emulation}, s.Accelerator), "--accelerator", "use %s, %s or %s", Auto, KVM, Emulation)
	need(s.Arch == "" || slices.Contains(cpuarch.Names, s.Arch), "--arch", "use amd64 or arm64")
	need(slices.Contains([]int{1, 3, 5}, s.ControlPlanes), "--controlplanes", "use 1, 3 or 5")
	need(s.Workers >= 0 && s.Workers <= MaxWorkers, "--workers", "use 0 to %d", MaxWorkers)
	need(s.Size.CPUs >= 0 && s.Size.CPUs <= vm.MaxCPUs, "--cpus", "use 1 to %d", vm.MaxCPUs)
	need(s.Size.MemoryMiB == 0 || s.Size.MemoryMiB >= vm.MinMemoryMiB && s.Size.MemoryMiB <= vm.MaxMemoryMiB,
		"--memory", "give it in MiB, from %d to %d", vm.MinMemoryMiB, vm.MaxMemoryMiB)
	need(s.Size.DiskGiB >= 0 && s.Size.DiskGiB <= vm.MaxDiskGiB, "--disk", "give it in GiB, up to %d", vm.MaxDiskGiB)
	return problems.Err()
}

// checkChange refuses what a lab cannot follow once it has machines.
func (s Settings) checkChange(next Settings, name string) error {
	var problems problem.List
	for _, fixed := range []struct {
		flag string
		same bool
	}{
		{"--provider", s.Provider == next.Provider}, {"--uri", s.URI == next.URI}, {"--accelerator", s.Accelerator == next.Accelerator},
		{"--arch", s.Arch == next.Arch}, {"--controlplanes", s.ControlPlanes == next.ControlPlanes}, {"--cluster", s.Cluster == next.Cluster},
		{"--blueprint", s.Blueprint == next.Blueprint}, {"--lock", s.Lock == next.Lock}, {"--image", slices.Equal(s.Images, next.Images)},
	} {
		if !fixed.same {
			problems.Add(problem.Problem{Field: fixed.flag, Cause: "the lab " + name + " was made with another value",
				Remedy: "leave the flag out, choose another --name, or run 'imgbuild lab down --name " + name + "' first"})
		}
	}
	return problems.Err()
}

func (s Settings) sizeOf(role nodeconfig.Role) vm.Size {
	return s.Size.Or(vm.DefaultSize(role))
}

func (s Settings) usesLibvirt() bool { return s.Provider == Libvirt || s.Provider == Vagrant }
