package kubelet

import (
	"fmt"
	"path/filepath"
	"regexp"
	"strings"

	"imgbuild/internal/sys/fileio"
)

// extraFlagsPath holds the flags of the machine's owner.
const extraFlagsPath = "/etc/default/kubelet"

// These match the keys and flags of a group of settings, outside comments.
var (
	shutdownSettings = regexp.MustCompile(`(?m)^[^#\n]*shutdownGracePeriod`)
	reserveSettings  = regexp.MustCompile(
		`(?m)^[^#\n]*(systemReserved|kubeReserved|reservedSystemCPUs|reservedMemory|--(system|kube)-reserved|--reserved-)`)
)

// defaults are settings that the kubelet judges as a group. Mixed with a user's, they could stop it from
// starting, so a group is left out as soon as the user sets any key of it.
type defaults struct {
	// The total must not pass InhibitDelayMaxSec in logind's drop-in, or the kubelet writes one of its own.
	ShutdownGracePeriod         string  `yaml:"shutdownGracePeriod,omitempty"`
	ShutdownGracePeriodCritical string  `yaml:"shutdownGracePeriodCriticalPods,omitempty"`
	SystemReserved              reserve `yaml:"systemReserved,omitempty"`
}

// reserve is what pods cannot take from the kubelet, containerd and the rest of the system.
type reserve struct {
	CPU    string `yaml:"cpu,omitempty"`
	Memory string `yaml:"memory,omitempty"`
	PIDs   string `yaml:"pid,omitempty"`
}

func defaultsBeside(root, poolConfig string) defaults {
	own := []string{poolConfig, fileio.Text(root, extraFlagsPath)}
	dropIns, _ := filepath.Glob(filepath.Join(root, dropInDir, "*.conf"))
	for _, path := range dropIns {
		if path != filepath.Join(root, PoolPath) {
			own = append(own, fileio.Text(path))
		}
	}
	text := strings.Join(own, "\n")
	var d defaults
	if !shutdownSettings.MatchString(text) {
		d.ShutdownGracePeriod, d.ShutdownGracePeriodCritical = "30s", "10s"
	}
	if !reserveSettings.MatchString(text) {
		d.SystemReserved = reserve{CPU: "50m", Memory: fmt.Sprint(reservedMiB(root), "Mi"), PIDs: "1000"}
	}
	return d
}

// reservedMiB grows with the machine, as a larger one runs more pods, and each has a shim outside its cgroup.
func reservedMiB(root string) int {
	const base, perGiB, limit = 192, 32, 2048
	var totalKiB int
	_, _ = fmt.Sscanf(fileio.Text(root, "/proc/meminfo"), "MemTotal: %d", &totalKiB) // Without it, the base must do.
	return min(base+perGiB*(totalKiB>>20), limit)
}
