// Package local runs a lab's machines as processes of this host, with no daemon: under QEMU,
// or in namespaces. Each has a folder, and its process carries its tag.
package local

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io/fs"
	"net/netip"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"time"

	"imgbuild/internal/sys/jsonfile"
	"imgbuild/internal/sys/nsnode"
	"imgbuild/internal/text/problem"
	"imgbuild/pkg/internal/vm"
)

const (
	recordFile    = "machine.json"
	recordVersion = 1
)

// Host has the machines of one owner.
type Host struct {
	owner  vm.Owner
	dir    string
	engine engine
}

// engine is what differs between QEMU and namespaces.
type engine interface {
	check() error
	// footprint is the memory that a machine of this size takes.
	footprint(vm.Size) vm.Size
	connect(subnet netip.Prefix) error
	disconnect() error
	install(ctx context.Context, dir string, r record, ignition []byte) error
	start(ctx context.Context, dir string, r record, tag string) error
	// reach returns where this host finds a port of the machine at that address.
	reach(netip.AddrPort) netip.AddrPort
}

// record is written last, so a machine that has one is whole.
type record struct {
	Version int        `json:"version"`
	Name    string     `json:"name"`
	Created time.Time  `json:"created"`
	Size    vm.Size    `json:"size"`
	Image   vm.Image   `json:"image"`
	MAC     string     `json:"mac"`
	Address netip.Addr `json:"address"`
	// DMI is what the firmware says, by the names in sysfs.
	DMI map[string]string `json:"dmi"`
}

// Check says why machines of these sizes could not start.
func (h *Host) Check(_ context.Context, sizes []vm.Size) error {
	if err := h.engine.check(); err != nil {
		return err
	}
	text, err := os.ReadFile("/proc/meminfo")
	if err != nil {
		return err
	}
	var freeKiB int64
	_, line, _ := strings.Cut(string(text), "MemAvailable:")
	if _, err := fmt.Sscan(line, &freeKiB); err != nil {
		return fmt.Errorf("cannot read /proc/meminfo: %w", err)
	}
	var taken []vm.Size
	for _, size := range sizes {
		taken = append(taken, h.engine.footprint(size))
	}
	return vm.CheckMemory("this machine", freeKiB>>10, taken)
}

// Connect makes the network, unless it is there. The machines have static addresses.
func (h *Host) Connect(_ context.Context, subnet netip.Prefix, _ []vm.Spec) error {
	return h.engine.connect(subnet)
}

// Reach returns where this host finds a port of a machine.
func (h *Host) Reach(at netip.AddrPort) netip.AddrPort { return h.engine.reach(at) }

// Machines returns the machines that have a folder or a process.
func (h *Host) Machines(context.Context) ([]vm.Machine, error) {
	var machines []vm.Machine
	listed := func(name string) bool {
		return name == lanName || slices.ContainsFunc(machines, func(m vm.Machine) bool { return m.Name == name })
	}
	for _, p := range findProcesses(h.owner) {
		p.Running = true
		if !listed(p.Name) {
			machines = append(machines, p.Machine)
		}
	}
	folders, _ := os.ReadDir(h.dir) // There may be none yet.
	for _, folder := range folders {
		if r, err := h.read(folder.Name()); err == nil && !listed(r.Name) {
			machines = append(machines, vm.Machine{Name: r.Name, Created: r.Created})
		} else if err != nil && !errors.Is(err, fs.ErrNotExist) {
			return nil, err
		}
	}
	return machines, nil
}

func (h *Host) read(name string) (r record, err error) {
	path := filepath.Join(h.dir, name, recordFile)
	text, err := os.ReadFile(path)
	if err == nil && (json.Unmarshal(text, &r) != nil || r.Version != recordVersion) {
		err = problem.Errorf("%s is damaged, or not of format version %d", path, recordVersion).
			WithRemedy("use the release that wrote it, or run 'imgbuild lab down'")
	}
	return r, err
}

// Create makes a machine in place of what an interrupted try has left, and starts it.
func (h *Host) Create(ctx context.Context, spec vm.Spec) error {
	dir := filepath.Join(h.dir, spec.Name)
	if err := errors.Join(h.Remove(ctx, spec.Name), os.MkdirAll(dir, 0o700)); err != nil {
		return err
	}
	r := record{recordVersion, spec.Name, time.Now(), spec.Size, spec.Image, spec.MAC, spec.Address, nsnode.NewHardware().DMI}
	if err := h.engine.install(ctx, dir, r, spec.Ignition); err != nil {
		return err
	}
	if err := jsonfile.Write(filepath.Join(dir, recordFile), r, 0o600); err != nil {
		return err
	}
	return h.Start(ctx, spec.Name)
}

// Start switches on a machine that is off.
func (h *Host) Start(ctx context.Context, name string) error {
	r, err := h.read(name)
	if err != nil {
		return err
	}
	return h.engine.start(ctx, filepath.Join(h.dir, name), r, h.owner.Tag(vm.Machine{Name: name, Created: r.Created}))
}

// Console returns what a machine has shown since it was switched on.
func (h *Host) Console(_ context.Context, name string) ([]byte, error) {
	return os.ReadFile(nsnode.ConsolePath(filepath.Join(h.dir, name)))
}

// Remove switches a machine off and deletes it.
func (h *Host) Remove(ctx context.Context, name string) error {
	if err := endProcesses(ctx, h.owner, func(other string) bool { return other == name }); err != nil {
		return err
	}
	dir := filepath.Join(h.dir, name)
	if err := os.RemoveAll(filepath.Join(dir, recordFile)); err != nil {
		return err
	}
	return os.RemoveAll(dir)
}

// Destroy removes all that the owner has.
func (h *Host) Destroy(ctx context.Context) error {
	if err := errors.Join(endProcesses(ctx, h.owner, func(name string) bool { return name != lanName }), h.engine.disconnect()); err != nil {
		return err
	}
	if err := endProcesses(ctx, h.owner, func(string) bool { return true }); err != nil {
		return err
	}
	return os.RemoveAll(h.dir)
}

// Close does nothing: the machines run on.
func (h *Host) Close() {}
