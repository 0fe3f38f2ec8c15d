package joinfile

// ProfileVersion is the format version of Profile.
const ProfileVersion = 1

// Profile is a stick's node.toml.
type Profile struct {
	Version *int              `toml:"version"`
	Name    string            `toml:"name,omitempty"`
	Taints  []string          `toml:"taints,omitempty"`
	Labels  map[string]string `toml:"labels,omitempty"`
	Network *Network          `toml:"network,omitempty"`
}

// Network converts to nodeconfig.Network, and has the keys of a blueprint's [network].
type Network struct {
	Address      string   `toml:"address,omitempty"`
	Gateway      string   `toml:"gateway,omitempty"`
	DNS          []string `toml:"dns,omitempty"`
	Search       []string `toml:"search,omitempty"`
	Interface    string   `toml:"interface,omitempty"`
	NodeCIDR     string   `toml:"-"`
	VLAN         int      `toml:"vlan,omitempty"`
	Bond         []string `toml:"bond,omitempty"`
	BondMode     string   `toml:"bond_mode,omitempty"`
	KeepDHCP     bool     `toml:"keep_dhcp,omitempty"`
	WiFiSSID     string   `toml:"wifi_ssid,omitempty"`
	WiFiPassword string   `toml:"wifi_password,omitempty"`
	WiFiCountry  string   `toml:"wifi_country,omitempty"`
}
