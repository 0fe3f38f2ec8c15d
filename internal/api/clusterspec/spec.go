// Package clusterspec is what a cluster directory asks of its cluster, as one value.
//
// The builder puts a Spec into control-plane images, the first controller copies it to the
// API, and 'imgbuild cluster apply' replaces it there. From then on the API's copy counts.
package clusterspec

import (
	"crypto/ed25519"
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
	// PodSecurity is the level that is enforced outside kube-system. Without one, a pod that breaks baseline gets a warning.
	PodSecurity string `json:"podSecurity,omitempty"`
	// AuditLog has the API server follow imgbuild's audit policy, unless APIServer names another.
	AuditLog bool `json:"auditLog,omitempty"`
	// CABundle is PEM that every node adds to its trust store.
	CABundle string  `json:"caBundle,omitempty"`
	Network  Network `json:"network,omitzero"`
	AddOns   AddOns  `json:"addOns,omitzero"`
	// ServiceAddresses are for LoadBalancer Services. Without any, those answer on the nodes' own addresses.
	ServiceAddresses []AddressRange `json:"serviceAddresses,omitempty"`
	Registries       []Registry     `json:"registries,omitempty"`
	// InventoryOnly narrows the fleet key to the machines that the inventory lists.
	InventoryOnly bool `json:"inventoryOnly,omitempty"`
	// FleetKeys are all that were ever made. Only a revocation ends one.
	FleetKeys []ed25519.PublicKey `json:"fleetKeys,omitempty"`
	Inventory Inventory           `json:"inventory,omitempty"`
	// Setups holds the inventory's columns that go into a machine's config, by row and column. NetworkOf reads
	// those of the network. It is nil without rows, and in a Spec of an earlier release.
	Setups    map[string]map[string]string `json:"setups,omitzero"`
	Manifests []Manifest                   `json:"manifests,omitempty"`
	// Parts takes the place of Manifests in the API's copy of a Spec that is too large for one Secret.
	Parts Parts `json:"parts,omitzero"`
	// Removals have left the directory, and the operator has agreed to their deletion.
	Removals []ObjectName `json:"removals,omitempty"`
	// Pools holds a KubeletConfiguration, as YAML, by the name of its pool.
	Pools   map[string]string `json:"pools,omitempty"`
	Hosts   Hosts             `json:"hosts,omitzero"`
	Backups Backups           `json:"backups,omitzero"`
	// Images have come on a USB stick. 'cluster apply' leaves them as they are.
	Images []Image `json:"images,omitempty"`
	// Move is set while 'cluster apply' renumbers the site.
	Move Move `json:"move,omitzero"`
	// Trust is changed on a running cluster only by 'cluster rotate-ca'.
	Trust       Trust       `json:"trust,omitzero"`
	ReleaseKeys ReleaseKeys `json:"releaseKeys,omitzero"`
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

// AddOns says which of the optional add-ons are switched off.
type AddOns struct {
	NoNetworkPolicy bool `json:"noNetworkPolicy,omitempty"`
	NoVolumes       bool `json:"noVolumes,omitempty"`
	NoLoadBalancer  bool `json:"noLoadBalancer,omitempty"`
	NoMetricsServer bool `json:"noMetricsServer,omitempty"`
}

// AddressRange includes both of its ends.
type AddressRange struct {
	First netip.Addr `json:"first"`
	Last  netip.Addr `json:"last"`
}

// Contains reports whether an address is in the range.
func (r AddressRange) Contains(address netip.Addr) bool {
	return r.First.Compare(address) <= 0 && address.Compare(r.Last) <= 0
}

func (r AddressRange) String() string {
	if r.First == r.Last {
		return r.First.String()
	}
	return r.First.String() + "-" + r.Last.String()
}

// AllRegistries is the name of the Registry whose mirrors serve for all that have no entry.
const AllRegistries = "*"

// Registry is how nodes reach one container registry.
type Registry struct {
	// Name is HOST or HOST:PORT, as in an image's name.
	Name string `json:"name"`
	// Mirrors are URLs that are tried first, in order.
	Mirrors []string `json:"mirrors,omitempty"`
	// CA is PEM, for the registry and its mirrors.
	CA string `json:"ca,omitempty"`
	// User and Password go to the host in Name, and to no mirror.
	User     string `json:"user,omitempty"`
	Password string `json:"password,omitempty"`
	// LacksCredentials says that the directory names a file of credentials, and that this checkout has no secrets.
	LacksCredentials bool `json:"-"`
}

// The API server's flags by which a user replaces imgbuild's policies.
const (
	AuditPolicyFlag = "audit-policy-file"
	AdmissionFlag   = "admission-control-config-file"
)

// EnforcesPolicy reports whether imgbuild enforces NetworkPolicy. On an add-on's network, that add-on does.
func (s Spec) EnforcesPolicy() bool { return !s.Network.NoPlugin && !s.AddOns.NoNetworkPolicy }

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
