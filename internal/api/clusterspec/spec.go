// Package clusterspec is what a cluster directory asks of its cluster, as one value.
//
// The builder puts a Spec into control-plane images, the first controller copies it to the
// API, and 'imgbuild cluster apply' replaces it there. From then on the API's copy counts.
package clusterspec

import (
	"crypto/ed25519"
	"encoding/json"
	"net"
	"net/netip"
	"strings"

	"imgbuild/pkg/nodeconfig"
)

// Spec may hold secrets, since manifests can.
type Spec struct {
	Version int                `json:"version"`
	Cluster nodeconfig.Cluster `json:"cluster"`
	// LoadBalancer says that an IP endpoint is the user's, so no control plane takes it.
	LoadBalancer bool `json:"loadBalancer,omitempty"`
	// Schedulable lets ordinary pods run on control planes.
	Schedulable bool `json:"schedulable,omitempty"`
	// SANs are further names and addresses for the API server's certificate.
	SANs              []string  `json:"sans,omitempty"`
	APIServer         Component `json:"apiServer,omitzero"`
	ControllerManager Component `json:"controllerManager,omitzero"`
	// CABundle is PEM that every node adds to its trust store.
	CABundle string  `json:"caBundle,omitempty"`
	Network  Network `json:"network,omitzero"`
	// InventoryOnly narrows the fleet key to the machines that the inventory lists.
	InventoryOnly bool `json:"inventoryOnly,omitempty"`
	// FleetKeys are all that were ever made. Only a revocation ends one.
	FleetKeys []ed25519.PublicKey `json:"fleetKeys,omitempty"`
	Inventory Inventory           `json:"inventory,omitempty"`
	// Setups holds the inventory's columns that go into a machine's config, by row and column. Nothing in the cluster
	// reads them: they let 'cluster apply' show an edit. It is nil without rows, and in a Spec of an earlier release.
	Setups    map[string]map[string]string `json:"setups,omitzero"`
	Manifests []Manifest                   `json:"manifests,omitempty"`
	// Pools holds a KubeletConfiguration, as YAML, by the name of its pool.
	Pools map[string]string `json:"pools,omitempty"`
}

// Component is what the user adds to a static pod.
type Component struct {
	// Args are by flag name, without hyphens in front. They win over imgbuild's own.
	Args   map[string]string `json:"args,omitempty"`
	Mounts []Mount           `json:"mounts,omitempty"`
}

// Mount shows a static pod a path of its machine.
type Mount struct {
	HostPath  string `json:"hostPath"`
	MountPath string `json:"mountPath"`
	Writable  bool   `json:"writable,omitempty"`
}

// Network is the pod network. The zero value is the built-in one.
type Network struct {
	// NoPlugin leaves the pod network to an add-on of the user's.
	NoPlugin    bool `json:"noPlugin,omitempty"`
	NoKubeProxy bool `json:"noKubeProxy,omitempty"`
	// MTU is the MTU of pods. Zero follows each node's uplink.
	MTU int `json:"mtu,omitempty"`
}

// Manifest is one file of manifests/.
type Manifest struct {
	// File is the path below manifests/.
	File string `json:"file"`
	// Objects each have an apiVersion, a kind and a name. Lists are flattened.
	Objects []json.RawMessage `json:"objects"`
}

// EndpointHost returns the endpoint without its port.
func (s Spec) EndpointHost() string {
	host, _, _ := net.SplitHostPort(s.Cluster.Endpoint)
	return host
}

// VirtualIP returns the endpoint's address, if the control planes hold it themselves.
func (s Spec) VirtualIP() (netip.Addr, bool) {
	address, err := netip.ParseAddr(s.EndpointHost())
	return address, err == nil && address.IsGlobalUnicast() && !s.LoadBalancer
}

// UsesMDNS reports whether the endpoint is NAME.local. A longer name below .local belongs
// to somebody's DNS zone.
func (s Spec) UsesMDNS() bool {
	name, local := strings.CutSuffix(s.EndpointHost(), ".local")
	return local && !strings.Contains(name, ".")
}

// DNSAddress follows kubeadm, which gives DNS the tenth address of the service range.
func (s Spec) DNSAddress() (netip.Addr, error) {
	services, err := netip.ParsePrefix(s.Cluster.ServiceSubnet)
	address := services.Masked().Addr()
	for range 10 {
		address = address.Next()
	}
	return address, err
}
