// Package vm is what labs and pools say to the providers that run their machines.
package vm

import (
	"cmp"
	"context"
	"net/netip"
	"time"

	"imgbuild/internal/text/problem"
	"imgbuild/pkg/nodeconfig"
)

// Size is a machine's hardware.
type Size struct {
	CPUs      int `toml:"cpus" json:"cpus"`
	MemoryMiB int `toml:"memory_mib" json:"memoryMiB"`
	// DiskGiB enlarges the image's disk. Zero leaves it.
	DiskGiB int `toml:"disk_gib" json:"diskGiB,omitempty"`
}

// DefaultSize runs a role and some small pods.
func DefaultSize(role nodeconfig.Role) Size {
	if role == nodeconfig.ControlPlane {
		return Size{CPUs: 2, MemoryMiB: 2560}
	}
	return Size{CPUs: 2, MemoryMiB: 1536}
}

// Or fills in what is zero.
func (s Size) Or(other Size) Size {
	return Size{cmp.Or(s.CPUs, other.CPUs), cmp.Or(s.MemoryMiB, other.MemoryMiB), cmp.Or(s.DiskGiB, other.DiskGiB)}
}

// The bounds of a Size.
const (
	MinMemoryMiB = 1024
	MaxMemoryMiB = 4 << 20
	MaxCPUs      = 255
	MaxDiskGiB   = 16 << 10
)

// DiskBytes returns the size of a disk that is made from an image of that size.
func (s Size) DiskBytes(image int64) int64 { return max(image, int64(s.DiskGiB)<<30) }

const (
	// EmulatedCPU is the model of a guest without KVM. Later ones have vector instructions that
	// are slower emulated than the code they replace.
	EmulatedCPU = "qemu64"
	// EmulatedARM64CPU is the last model without pointer authentication, which is very slow to emulate.
	EmulatedARM64CPU = "cortex-a72"
	// ProbeTimeout is ten times what a working KVM needs to run a BIOS to its end.
	ProbeTimeout = 2 * time.Second
)

// Image is a file that machines boot from.
type Image struct {
	Path   string `json:"path"`
	Format string `json:"format"`
	// Arch is empty in what an earlier release has stored, which was all amd64.
	Arch string `json:"arch,omitempty"`
	// ID changes with the content.
	ID string `json:"id"`
}

// Spec is a machine to make.
type Spec struct {
	Name string
	Size
	Image Image
	// Ignition is laid over the image's own config. It is secret.
	Ignition []byte
	// Revision is kept for the owner, in the tag.
	Revision string
	// MAC and Address are its place on a lab's network.
	MAC     string
	Address netip.Addr
}

// Machine is a VM that a provider has.
type Machine struct {
	Name     string
	Revision string
	// Created is zero for a machine without a tag.
	Created time.Time
	// Started is when it was last switched on or resumed, as far as that is known.
	Started time.Time
	// UUID is the UUID that the provider gave the VM. A clone has another, and so the tag that it copies does not fit it.
	UUID string
	// New holds until its pool has seen it join. Until then it has nobody's data.
	New bool
	// Running is false for a machine that is off or suspended.
	Running bool
}

// CheckMemory refuses machines that the host has no room for.
func CheckMemory(host string, freeMiB int64, sizes []Size) error {
	var needed int64
	for _, size := range sizes {
		needed += int64(size.MemoryMiB)
	}
	if needed > freeMiB {
		return problem.Errorf("the %d machines to start need %d MiB of memory, and %s has %d MiB free", len(sizes), needed, host, freeMiB).
			WithRemedy("ask for fewer or smaller machines, or free some")
	}
	return nil
}

// Host returns an address of a lab's /24.
func Host(subnet netip.Prefix, number byte) netip.Addr {
	address := subnet.Addr().As4()
	address[3] = number
	return netip.AddrFrom4(address)
}

// Provider runs the machines of one Owner.
type Provider interface {
	// Check fails unless there is room for further machines of these sizes.
	Check(context.Context, []Size) error
	Machines(context.Context) ([]Machine, error)
	Create(context.Context, Spec) error
	Start(ctx context.Context, name string) error
	Console(ctx context.Context, name string) ([]byte, error)
	Remove(ctx context.Context, name string) error
	// Destroy removes all that the owner has. Close only lets go of the provider.
	Destroy(context.Context) error
	Close()
}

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
	// StoragePool is the user's storage pool. Without it, the owner gets a pool of its own.
	StoragePool string `toml:"storage_pool" json:"storagePool,omitempty"`
}
