// Package machine is what labs and pools say to the providers that run their machines.
package machine

import (
	"cmp"
	"crypto/sha256"
	"fmt"
	"net/netip"
	"net/url"
	"regexp"
	"strconv"
	"strings"
	"time"

	"imgbuild/internal/problem"
	"imgbuild/pkg/nodeconfig"
)

// Owner is a lab or a pool. All that a provider keeps for it has its Prefix or its tag.
type Owner struct {
	// Kind is "lab" or "pool".
	Kind, Name string
	// ID tells it from others of that name.
	ID string
}

// NewOwner derives the ID from where the name is unique, so that it needs no stored state.
func NewOwner(kind, name, scope string) Owner {
	sum := sha256.Sum256([]byte(kind + "\x00" + name + "\x00" + scope))
	return Owner{kind, name, fmt.Sprintf("%x", sum[:4])}
}

// String is the name of what the owner has only one of, such as its network.
func (o Owner) String() string { return "imgbuild-" + o.Name + "-" + o.ID }

// Prefix starts the names of its machines and disks.
func (o Owner) Prefix() string { return o.String() + "_" }

var ownerName = regexp.MustCompile(`^[a-z0-9]([a-z0-9-]{0,28}[a-z0-9])?$`)

// OwnerName checks the name of a lab or a pool.
func OwnerName(text string) (string, error) {
	name := strings.ToLower(strings.TrimSpace(text))
	if !ownerName.MatchString(name) {
		return "", problem.New(fmt.Sprintf("%.100q is not a valid name", text), "use at most 30 letters, digits and '-', with a letter or digit at each end")
	}
	return name, nil
}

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
	// ProbeTimeout is ten times what a working KVM needs to run a BIOS to its end.
	ProbeTimeout = 2 * time.Second
)

// Image is a file that machines boot from.
type Image struct {
	Path   string `json:"path"`
	Format string `json:"format"`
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

// Machine is one that a provider has.
type Machine struct {
	Name     string
	Revision string
	Created  time.Time
	Running  bool
}

const (
	tagPrefix  = "imgbuild:v1:"
	ownerField = "owner"
)

// Tag returns the text by which a provider knows the machine again. It is one word, with
// nothing in it that XML or a command line would take for its own.
func (o Owner) Tag(m Machine) string {
	return tagPrefix + strings.ReplaceAll(url.Values{
		ownerField: {o.Kind + "." + o.Name + "." + o.ID}, "name": {m.Name}, "revision": {m.Revision}, "created": {strconv.FormatInt(m.Created.Unix(), 10)},
	}.Encode(), "&", ";")
}

// Owns reads a text that may hold one of the owner's tags.
func (o Owner) Owns(text string) (Machine, bool) {
	for word := range strings.FieldsSeq(text) {
		query, isTag := strings.CutPrefix(word, tagPrefix)
		values, err := url.ParseQuery(strings.ReplaceAll(query, ";", "&"))
		if isTag && err == nil && values.Get(ownerField) == o.Kind+"."+o.Name+"."+o.ID {
			created, _ := strconv.ParseInt(values.Get("created"), 10, 64) // Without one, it counts as old.
			return Machine{Name: values.Get("name"), Revision: values.Get("revision"), Created: time.Unix(created, 0)}, true
		}
	}
	return Machine{}, false
}

// CheckMemory refuses machines that the host has no room for.
func CheckMemory(host string, freeMiB int64, sizes []Size) error {
	var needed int64
	for _, size := range sizes {
		needed += int64(size.MemoryMiB)
	}
	if needed > freeMiB {
		return fmt.Errorf("the %d machines to start need %d MiB of memory, and %s has %d MiB free: ask for fewer or smaller machines, or free some",
			len(sizes), needed, host, freeMiB)
	}
	return nil
}

// Host returns an address of a lab's /24.
func Host(subnet netip.Prefix, number byte) netip.Addr {
	address := subnet.Addr().As4()
	address[3] = number
	return netip.AddrFrom4(address)
}

// QEMUProcessor returns the arguments that choose between KVM and emulation.
func QEMUProcessor(kvm bool) []string {
	if kvm {
		return []string{"-accel", "kvm", "-cpu", "host"}
	}
	return []string{"-accel", "tcg,thread=multi", "-cpu", EmulatedCPU}
}
