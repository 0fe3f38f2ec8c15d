// Package stack says which versions of Kubernetes and its companions this imgbuild takes, and how a
// cluster moves between them.
package stack

// After an edit to this file, run 'make pin'.

// The programs that come with imgbuild, beside Kubernetes and etcd.
const (
	Containerd    = "2.3.8"
	Runc          = "1.5.4"
	CNIPlugins    = "1.10.0"
	CRITools      = "1.37.0"
	MetricsServer = "0.8.1"
)

// Lines are the minor versions that imgbuild takes, oldest first. The last is the default, and comes
// with imgbuild. So does each etcd.
var Lines = []Line{
	{Kubernetes: "1.33.13", Etcd: "3.5.37", Ends: "2026-06-28"},
	{Kubernetes: "1.34.4", Etcd: "3.5.37", Ends: "2026-10-27"},
	{Kubernetes: "1.35.12", Etcd: "3.5.37", Ends: "2027-02-28"},
	{Kubernetes: "1.36.8", Etcd: "3.6.18", Ends: "2027-06-28"},
	{Kubernetes: "1.37.3", Etcd: "3.7.5", Ends: "2027-10-28"},
}

// etcdSteppingStones are the oldest patches from which etcd's upgrade guides allow the next minor version.
var etcdSteppingStones = []string{"3.5.32", "3.6.11"}

// CNIPluginPackages are the reference plugins for Linux, by their folder in that module.
var CNIPluginPackages = []string{
	"plugins/ipam/dhcp", "plugins/ipam/host-local", "plugins/ipam/static",
	"plugins/main/bridge", "plugins/main/dummy", "plugins/main/host-device", "plugins/main/ipvlan", "plugins/main/loopback",
	"plugins/main/macvlan", "plugins/main/ptp", "plugins/main/tap", "plugins/main/vlan",
	"plugins/meta/bandwidth", "plugins/meta/firewall", "plugins/meta/portmap", "plugins/meta/sbr", "plugins/meta/tuning", "plugins/meta/vrf",
}
