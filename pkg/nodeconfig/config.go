// Package nodeconfig is the contract between the builder and the programs on a node.
//
// A Config is site data: Ignition writes it once, into /etc. An Image describes the OS
// and ships in /usr, so an upgrade replaces it. Readers skip fields that they do not
// know, so that the previous release can read these files after a rollback. The version
// changes only when skipping would be wrong.
package nodeconfig

import (
	"crypto/ed25519"
	"encoding/json"
	"slices"

	"imgbuild/internal/text/problem"
)

// Version is the format version of Config and Image.
const Version = 1

// Files that Ignition writes on a node.
const (
	ConfigPath = "/etc/imgbuild/node.json"
	// BootstrapKubeconfigPath is where a user's Ignition config may deliver a credential.
	BootstrapKubeconfigPath = "/etc/imgbuild/bootstrap.kubeconfig"
)

// Config is what personalisation tells a node. Only its URLs and its Wi-Fi password may be secret.
type Config struct {
	Version int `json:"version"`
	// Name is the node's name. Empty leaves the choice to the node.
	Name    string            `json:"name,omitempty"`
	Labels  map[string]string `json:"labels,omitempty"`
	Taints  []Taint           `json:"taints,omitempty"`
	Join    Join              `json:"join,omitzero"`
	Network Network           `json:"network,omitzero"`
	Proxy   Proxy             `json:"proxy,omitzero"`
	// Install makes a live medium install itself. An installed system passes over it.
	Install Install `json:"install,omitzero"`
	// Cluster is set on a control plane that holds the cluster's keys.
	Cluster *Cluster `json:"cluster,omitempty"`
	// ReleaseKeys are all that the node takes upgrades from.
	ReleaseKeys []ed25519.PublicKey `json:"releaseKeys,omitempty"`
}

// Taint is put on the Node when it registers.
type Taint struct {
	Key    string `json:"key"`
	Value  string `json:"value,omitempty"`
	Effect string `json:"effect"`
}

// Join says where a node finds its credential and which cluster it may trust.
type Join struct {
	// URL serves a bootstrap kubeconfig. Its user info, path or query may be secret.
	URL string `json:"url,omitempty"`
	// Endpoint is the API server's HOST:PORT.
	Endpoint string `json:"endpoint,omitempty"`
	// CAPins are "sha256:" and the hex digest of a CA's public key, as kubeadm prints them.
	CAPins []string `json:"caPins,omitempty"`
	// FormerCAPins are from before the cluster's CA was rotated. No node trusts them.
	FormerCAPins []string `json:"formerCAPins,omitempty"`
}

// AllPins tells which cluster this is, also to a file that was made before a rotation.
func (j Join) AllPins() []string { return slices.Concat(j.CAPins, j.FormerCAPins) }

// Continues reports whether an earlier Join is of the same cluster.
func (j Join) Continues(earlier Join) bool {
	return slices.ContainsFunc(earlier.CAPins, func(pin string) bool { return slices.Contains(j.AllPins(), pin) })
}

// Network is a machine's link to its network. The zero value means DHCP on every wired interface.
type Network struct {
	// Address is static, in CIDR notation. Empty means DHCP.
	Address string `json:"address,omitempty"`
	Gateway string `json:"gateway,omitempty"`
	// DNS replaces the name servers that DHCP gives.
	DNS []string `json:"dns,omitempty"`
	// Search lists search domains, beside those that DHCP gives.
	Search []string `json:"search,omitempty"`
	// Interface is a name or a MAC. Empty means the first wired one that has a link.
	Interface string `json:"interface,omitempty"`
	// NodeCIDR picks, among the node's addresses, the one that it advertises. It needs no
	// static address. Empty means the source address of the route to the API server.
	NodeCIDR string `json:"nodeCIDR,omitempty"`
	// VLAN is the tag of the machine's traffic, or 0.
	VLAN int `json:"vlan,omitempty"`
	// Bond lists interfaces to use as one, by name or MAC, or is "all". BondMode is the kernel's
	// name for how. Empty means active-backup.
	Bond     []string `json:"bond,omitempty"`
	BondMode string   `json:"bondMode,omitempty"`
	// KeepDHCP takes a lease beside Address.
	KeepDHCP bool `json:"keepDHCP,omitempty"`
	// WiFiSSID names a wireless network, which the other settings are then for.
	WiFiSSID string `json:"wifiSSID,omitempty"`
	// WiFiPassword is a secret, for WPA2 or WPA3.
	WiFiPassword string `json:"wifiPassword,omitempty"`
	// WiFiCountry, such as "DE", decides which channels the card may use.
	WiFiCountry string `json:"wifiCountry,omitempty"`
}

// Proxy is the HTTP proxy between a node and all that is outside its site.
type Proxy struct {
	// URL may hold a password.
	URL string `json:"url,omitempty"`
	// NoProxy lists further hosts, domains and ranges to reach directly.
	NoProxy []string `json:"noProxy,omitempty"`
}

// Install says where a live medium installs itself. The zero value means nowhere.
type Install struct {
	// To is a disk selector, such as "bus=nvme,size>=100G".
	To string `json:"to,omitempty"`
	// Wipe allows a disk that holds other data.
	Wipe bool `json:"wipe,omitempty"`
}

// Cluster is what a control plane needs, beside the PKI, to found the cluster.
type Cluster struct {
	Name string `json:"name"`
	// Endpoint is the API server's HOST:PORT.
	Endpoint      string `json:"endpoint"`
	PodSubnet     string `json:"podSubnet"`
	ServiceSubnet string `json:"serviceSubnet"`
	DNSDomain     string `json:"dnsDomain"`
}

// ParseConfig reads the file at ConfigPath.
func ParseConfig(data []byte) (Config, error) {
	var config Config
	if err := json.Unmarshal(data, &config); err != nil {
		return Config{}, problem.Errorf("the node config is not valid JSON (%w)", err).WithRemedy("personalize the image again")
	}
	if err := checkVersion("node config", config.Version); err != nil {
		return Config{}, err
	}
	return config, nil
}

func checkVersion(what string, version int) error {
	if version != Version {
		return problem.Errorf("the %s has format version %d and this release reads version %d", what, version, Version).
			WithRemedy("use the imgbuild release that wrote it")
	}
	return nil
}
