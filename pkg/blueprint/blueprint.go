// Package blueprint reads osbuild's blueprint TOML with imgbuild's added tables.
package blueprint

// Blueprint describes an image. Every field is applied; any other key is refused.
type Blueprint struct {
	Name         string `toml:"name" json:"name,omitempty"`
	Description  string `toml:"description" json:"description,omitempty"`
	Version      string `toml:"version" json:"version,omitempty"`
	Distro       string `toml:"distro" json:"distro,omitempty"`
	Architecture string `toml:"architecture" json:"architecture,omitempty"`
	// Board names a single-board computer whose firmware goes onto the disk.
	Board          string         `toml:"board" json:"board,omitempty"`
	Packages       []Package      `toml:"packages" json:"packages,omitempty"`
	Containers     []Container    `toml:"containers" json:"containers,omitempty"`
	Customizations Customizations `toml:"customizations" json:"customizations,omitzero"`
	Kubernetes     Kubernetes     `toml:"kubernetes" json:"kubernetes,omitzero"`
	Node           Node           `toml:"node" json:"node,omitzero"`
	Join           Join           `toml:"join" json:"join,omitzero"`
	Network        Network        `toml:"network" json:"network,omitzero"`
	Proxy          Proxy          `toml:"proxy" json:"proxy,omitzero"`
	Install        Install        `toml:"install" json:"install,omitzero"`

	// origins says where each value was written, the user's file first.
	origins []origin
}

// RaspberryPi4 is the one Board.
const RaspberryPi4 = "raspberry-pi-4"

// SupplicantPackage gives an OS Wi-Fi.
const SupplicantPackage = "wpasupplicant"

// Package is a package of the distribution.
type Package struct {
	Name string `toml:"name" json:"name"`
	// Version is a glob. Empty means any.
	Version string `toml:"version" json:"version,omitempty"`
}

// Container is a container image to ship in the OS.
type Container struct {
	// Source is a registry reference, "oci:DIR", "oci-archive:FILE" or "docker-archive:FILE".
	Source string `toml:"source" json:"source"`
	// Name is the reference that pods use. Empty means Source.
	Name      string `toml:"name" json:"name,omitempty"`
	TLSVerify *bool  `toml:"tls-verify" json:"tls-verify,omitempty"`
}

// Customizations are osbuild's changes to the installed system.
type Customizations struct {
	Hostname    string      `toml:"hostname" json:"hostname,omitempty"`
	Kernel      Kernel      `toml:"kernel" json:"kernel,omitzero"`
	SSHKeys     []SSHKey    `toml:"sshkey" json:"sshkey,omitempty"`
	Users       []User      `toml:"user" json:"user,omitempty"`
	Groups      []Group     `toml:"group" json:"group,omitempty"`
	Timezone    Timezone    `toml:"timezone" json:"timezone,omitzero"`
	Firewall    *Firewall   `toml:"firewall" json:"firewall,omitempty"`
	Services    Services    `toml:"services" json:"services,omitzero"`
	Directories []Directory `toml:"directories" json:"directories,omitempty"`
	Files       []File      `toml:"files" json:"files,omitempty"`
	CACerts     CACerts     `toml:"cacerts" json:"cacerts,omitzero"`
	// Repositories and InstallationDevice are for the RPM bases.
	Repositories       []Repository `toml:"repositories" json:"repositories,omitempty"`
	InstallationDevice string       `toml:"installation_device" json:"installation_device,omitempty"`
}

// Kernel holds the kernel's settings.
type Kernel struct {
	// Append adds to the kernel command line.
	Append string `toml:"append" json:"append,omitempty"`
	// AllDrivers keeps the modules that few nodes need, such as those for wireless and sound.
	AllDrivers bool `toml:"all_drivers" json:"all_drivers,omitempty"`
}

// SSHKey lets the key's holder log in as an existing user.
type SSHKey struct {
	User string `toml:"user" json:"user"`
	Key  string `toml:"key" json:"key"`
}

// User is an account. The account is part of the OS; its password and key go through
// Ignition, which keeps them out of the cache.
type User struct {
	Name        string `toml:"name" json:"name"`
	Description string `toml:"description" json:"description,omitempty"`
	// Password is a crypt hash, or plain text that is hashed before it is embedded.
	Password string   `toml:"password" json:"password,omitempty"`
	Key      string   `toml:"key" json:"key,omitempty"`
	Home     string   `toml:"home" json:"home,omitempty"`
	Shell    string   `toml:"shell" json:"shell,omitempty"`
	Groups   []string `toml:"groups" json:"groups,omitempty"`
	UID      *int     `toml:"uid" json:"uid,omitempty"`
	GID      *int     `toml:"gid" json:"gid,omitempty"`
}

// Group is a group of users.
type Group struct {
	Name string `toml:"name" json:"name"`
	GID  *int   `toml:"gid" json:"gid,omitempty"`
}

// Timezone sets the zone and the time servers.
type Timezone struct {
	Timezone   string   `toml:"timezone" json:"timezone,omitempty"`
	NTPServers []string `toml:"ntpservers" json:"ntpservers,omitempty"`
}

// Firewall closes all ports but the role's and these.
type Firewall struct {
	// Ports are "PORT:PROTOCOL", "FIRST-LAST:PROTOCOL" or "SERVICE:PROTOCOL".
	Ports []string `toml:"ports" json:"ports,omitempty"`
}

// Services names systemd units. A name without a suffix gets ".service" when it is loaded.
type Services struct {
	Enabled  []string `toml:"enabled" json:"enabled,omitempty"`
	Disabled []string `toml:"disabled" json:"disabled,omitempty"`
	Masked   []string `toml:"masked" json:"masked,omitempty"`
}

// Owner is a user or a group, by name or by decimal ID. Empty means root.
type Owner string

// Directory is a directory on the node.
type Directory struct {
	Path string `toml:"path" json:"path"`
	// Mode is octal. Empty means 0755.
	Mode          string `toml:"mode" json:"mode,omitempty"`
	User          Owner  `toml:"user" json:"user,omitempty"`
	Group         Owner  `toml:"group" json:"group,omitempty"`
	EnsureParents bool   `toml:"ensure_parents" json:"ensure_parents,omitempty"`
}

// File is a file on the node.
type File struct {
	Path string `toml:"path" json:"path"`
	// Mode is octal. Empty means 0644.
	Mode  string `toml:"mode" json:"mode,omitempty"`
	User  Owner  `toml:"user" json:"user,omitempty"`
	Group Owner  `toml:"group" json:"group,omitempty"`
	Data  string `toml:"data" json:"data,omitempty"`
}

// CACerts adds to the system's trust store.
type CACerts struct {
	PEMCerts []string `toml:"pem_certs" json:"pem_certs,omitempty"`
}

// Kubernetes chooses the Kubernetes programs.
type Kubernetes struct {
	// Version is MAJOR.MINOR.PATCH, without a leading "v" once loaded.
	// Without it, a build takes the lock's version, or else the one that comes with imgbuild.
	Version string `toml:"version" json:"version,omitempty"`
	// Source is "upstream", "conda-forge" or a directory, which is absolute once loaded.
	// Empty means imgbuild's own programs for their version, and upstream for any other.
	Source string `toml:"source" json:"source,omitempty"`
	// Kubeadm gives a worker kubeadm and kubectl, which a control plane has anyway.
	Kubeadm bool `toml:"kubeadm" json:"kubeadm,omitempty"`
}

// Node describes the Node object.
type Node struct {
	Labels map[string]string `toml:"labels" json:"labels,omitempty"`
	// Taints are "KEY[=VALUE]:EFFECT", as kubectl takes them.
	Taints []string `toml:"taints" json:"taints,omitempty"`
}

// Join says where a node finds its credential and which cluster it may trust.
type Join struct {
	URL    string   `toml:"url" json:"url,omitempty"`
	CAPins []string `toml:"ca_pins" json:"ca_pins,omitempty"`
}

// Network is a machine's link to its network. The zero value means DHCP on every wired interface.
type Network struct {
	Address string   `toml:"address" json:"address,omitempty"`
	Gateway string   `toml:"gateway" json:"gateway,omitempty"`
	DNS     []string `toml:"dns" json:"dns,omitempty"`
	// Search lists search domains, beside those that DHCP gives.
	Search []string `toml:"search" json:"search,omitempty"`
	// Interface is a name or a MAC.
	Interface string `toml:"interface" json:"interface,omitempty"`
	// NodeCIDR picks, among the node's addresses, the one that it advertises. It needs no
	// static address.
	NodeCIDR string `toml:"node_cidr" json:"node_cidr,omitempty"`
	VLAN     int    `toml:"vlan" json:"vlan,omitempty"`
	// Bond lists interfaces to use as one, or is "all".
	Bond     []string `toml:"bond" json:"bond,omitempty"`
	BondMode string   `toml:"bond_mode" json:"bond_mode,omitempty"`
	// KeepDHCP takes a lease beside Address.
	KeepDHCP bool `toml:"keep_dhcp" json:"keep_dhcp,omitempty"`
	// WiFiSSID names a wireless network, which the other settings are then for.
	WiFiSSID string `toml:"wifi_ssid" json:"wifi_ssid,omitempty"`
	// WiFiPassword is a secret, for WPA2 or WPA3.
	WiFiPassword string `toml:"wifi_password" json:"wifi_password,omitempty"`
	// WiFiCountry, such as "DE", decides which channels the card may use.
	WiFiCountry string `toml:"wifi_country" json:"wifi_country,omitempty"`
}

// Proxy is the HTTP proxy between a node and all that is outside its site.
type Proxy struct {
	URL string `toml:"url" json:"url,omitempty"`
	// NoProxy lists further hosts, domains and ranges to reach directly.
	NoProxy []string `toml:"no_proxy" json:"no_proxy,omitempty"`
}

// Install makes an ISO or a PXE image install itself.
type Install struct {
	// To is a disk selector, such as "bus=nvme,size>=100G".
	To string `toml:"to" json:"to,omitempty"`
	// Wipe allows a disk that holds other data.
	Wipe bool `toml:"wipe" json:"wipe,omitempty"`
}
