package vm

// VSphere says where machines go. An empty field takes the value of govc's variable for it.
type VSphere struct {
	Datacenter   string `toml:"datacenter" json:"datacenter,omitempty"`
	Datastore    string `toml:"datastore" json:"datastore,omitempty"`
	Network      string `toml:"network" json:"network,omitempty"`
	ResourcePool string `toml:"resource_pool" json:"resourcePool,omitempty"`
	Folder       string `toml:"folder" json:"folder,omitempty"`
	CAFile       string `toml:"ca_file" json:"caFile,omitempty"`
	// Thumbprint is the SHA-256 or SHA-1 of vCenter's certificate, in upper case with colons.
	Thumbprint string `toml:"thumbprint" json:"thumbprint,omitempty"`
}

// Libvirt says where machines go.
type Libvirt struct {
	// URI defaults to LIBVIRT_DEFAULT_URI, and then to the local system daemon.
	URI string `toml:"uri" json:"uri,omitempty"`
	// Network or Bridge is the user's. With neither, the owner has a network of its own.
	Network string `toml:"network" json:"network,omitempty"`
	Bridge  string `toml:"bridge" json:"bridge,omitempty"`
	// StoragePool is the user's. Without one, the owner has one of its own.
	StoragePool string `toml:"storage_pool" json:"storagePool,omitempty"`
}
