package kubelet

import (
	"errors"
	"path/filepath"
	"reflect"

	"go.yaml.in/yaml/v3"

	"imgbuild/internal/sys/fileio"
)

// allocation is the part of a config that the CPU and memory managers hold their checkpoints
// against. The kubelet exits on one that does not fit, and asks for it to be deleted.
type allocation struct {
	CPUPolicy      string            `yaml:"cpuManagerPolicy"`
	CPUOptions     map[string]string `yaml:"cpuManagerPolicyOptions"`
	MemoryPolicy   string            `yaml:"memoryManagerPolicy"`
	ReservedCPUs   string            `yaml:"reservedSystemCPUs"`
	ReservedMemory []any             `yaml:"reservedMemory"`
	KubeReserved   map[string]string `yaml:"kubeReserved"`
	SystemReserved map[string]string `yaml:"systemReserved"`
}

// OutdatesCheckpoints reports whether a pool config hands out CPUs or memory otherwise than
// the one in force.
func OutdatesCheckpoints(root, poolConfig string) bool {
	var now, next allocation
	// The kubelet is the judge of both.
	_ = yaml.Unmarshal([]byte(fileio.Text(root, PoolPath)), &now)
	_ = yaml.Unmarshal([]byte(poolConfig), &next)
	return !reflect.DeepEqual(now, next)
}

// RemoveCheckpoints has the kubelet, which must be stopped, hand out CPUs and memory anew.
func RemoveCheckpoints(root string) error {
	return errors.Join(
		fileio.Remove(filepath.Join(root, "/var/lib/kubelet/cpu_manager_state")),
		fileio.Remove(filepath.Join(root, "/var/lib/kubelet/memory_manager_state")))
}
