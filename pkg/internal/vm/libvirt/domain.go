package libvirt

import (
	"cmp"
	"context"
	"crypto/rand"
	"fmt"
	"time"

	golibvirt "github.com/digitalocean/go-libvirt"
	"github.com/google/uuid"
	"k8s.io/apimachinery/pkg/util/wait"
	"libvirt.org/go/libvirtxml"

	"imgbuild/internal/osimage/cpuarch"
	"imgbuild/pkg/internal/vm"
)

// Create makes a machine in place of what an interrupted try has left, and starts it. The domain
// comes last, so a machine that is listed is whole.
func (h *Host) Create(ctx context.Context, spec vm.Spec) error {
	drives, err := h.MakeDrives(spec)
	if err != nil {
		return err
	}
	disk, err := h.makeDisk(spec)
	if err != nil {
		return err
	}
	if h.KVM == nil {
		h.KVM = new(h.KVMWorks(ctx))
	}
	handle, err := define(h.describe(spec, disk, drives), h.daemon.DomainDefineXML)
	if err == nil && h.Autostart {
		err = h.daemon.DomainSetAutostart(handle, 1)
	}
	if err != nil {
		return err
	}
	if err := h.daemon.DomainCreate(handle); err != nil {
		return err
	}
	return h.eachNamed(spec.Name, h.markStarted)
}

// Start switches on a machine that is off, or resumes one that is suspended.
func (h *Host) Start(_ context.Context, name string) error {
	if _, err := h.storage(); err != nil {
		return err
	}
	if _, err := h.consoles(); err != nil {
		return err
	}
	return h.eachNamed(name, func(d domain) error {
		if err := h.wake(d); err != nil {
			return err
		}
		return h.markStarted(d)
	})
}

func (h *Host) wake(d domain) error {
	switch {
	case d.Running:
		return nil
	case d.state == golibvirt.DomainPaused:
		return h.daemon.DomainResume(d.handle)
	case d.state == golibvirt.DomainPmsuspended:
		return h.daemon.DomainPmWakeup(d.handle, 0)
	case d.state == golibvirt.DomainCrashed:
		if err := h.daemon.DomainDestroy(d.handle); err != nil {
			return err
		}
	}
	return h.daemon.DomainCreate(d.handle)
}

// Remove switches a machine off, and deletes it and its disks.
func (h *Host) Remove(_ context.Context, name string) error {
	if err := h.eachNamed(name, h.removeDomain); err != nil {
		return err
	}
	return h.removeVolumes(func(owner, _ string) bool { return owner == name })
}

func (h *Host) removeDomain(d domain) error {
	if err := unlessSo(h.daemon.DomainDestroy(d.handle)); err != nil {
		return err
	}
	return unlessSo(h.daemon.DomainUndefineFlags(d.handle, golibvirt.DomainUndefineManagedSave|golibvirt.DomainUndefineSnapshotsMetadata|
		golibvirt.DomainUndefineCheckpointsMetadata|golibvirt.DomainUndefineNvram))
}

func bareDomain(name, arch string, kvm bool, size vm.Size) *libvirtxml.Domain {
	d := &libvirtxml.Domain{
		Type: "qemu", Name: name,
		Memory:   &libvirtxml.DomainMemory{Value: uint(size.MemoryMiB), Unit: "MiB"},
		VCPU:     &libvirtxml.DomainVCPU{Value: uint(size.CPUs)},
		CPU:      &libvirtxml.DomainCPU{Mode: "custom", Check: "none", Model: &libvirtxml.DomainCPUModel{Value: vm.EmulatedCPU}},
		OS:       &libvirtxml.DomainOS{Type: &libvirtxml.DomainOSType{Type: "hvm", Arch: cpuarch.Of(arch).Machine, Machine: "q35"}},
		Features: &libvirtxml.DomainFeatureList{ACPI: &libvirtxml.DomainFeature{}, APIC: &libvirtxml.DomainFeatureAPIC{}},
	}
	if arch == cpuarch.ARM64 {
		d.OS.Firmware, d.OS.Type.Machine, d.CPU.Model.Value, d.Features.APIC = "efi", "virt", vm.EmulatedARM64CPU, nil
	}
	if kvm {
		d.Type, d.CPU = "kvm", &libvirtxml.DomainCPU{Mode: "host-passthrough"}
	}
	return d
}

func (h *Host) describe(spec vm.Spec, disk string, drives Drives) *libvirtxml.Domain {
	drive := func(device, format, path string) libvirtxml.DomainDisk {
		return libvirtxml.DomainDisk{Device: "disk",
			Driver: &libvirtxml.DomainDiskDriver{Name: "qemu", Type: format},
			Source: &libvirtxml.DomainDiskSource{File: &libvirtxml.DomainDiskSourceFile{File: path}},
			Target: &libvirtxml.DomainDiskTarget{Dev: device, Bus: "virtio"}}
	}
	config := drive("vdb", "raw", drives.Config)
	config.ReadOnly = &libvirtxml.DomainDiskReadOnly{}
	cable := libvirtxml.DomainInterface{
		Model:  &libvirtxml.DomainInterfaceModel{Type: "virtio"},
		Source: &libvirtxml.DomainInterfaceSource{Network: &libvirtxml.DomainInterfaceSourceNetwork{Network: cmp.Or(h.settings.Network, h.owner.String())}},
		ROM:    &libvirtxml.DomainROM{Enabled: "no"},
	}
	if h.settings.Bridge != "" {
		cable.Source = &libvirtxml.DomainInterfaceSource{Bridge: &libvirtxml.DomainInterfaceSourceBridge{Bridge: h.settings.Bridge}}
	}
	if spec.MAC != "" {
		cable.MAC = &libvirtxml.DomainInterfaceMAC{Address: spec.MAC}
	}
	arch := cmp.Or(spec.Image.Arch, cpuarch.AMD64)
	d := bareDomain(h.owner.Prefix()+spec.Name, arch, *h.KVM && arch == h.arch, spec.Size)
	d.UUID = uuid.NewString()
	d.Description = h.owner.Tag(vm.Machine{Name: spec.Name, Revision: spec.Revision, Created: time.Now(), UUID: d.UUID, New: true})
	d.Devices = &libvirtxml.DomainDeviceList{
		Disks:      []libvirtxml.DomainDisk{drive("vda", "qcow2", disk), config},
		Interfaces: []libvirtxml.DomainInterface{cable},
		Serials: []libvirtxml.DomainSerial{{
			Source: &libvirtxml.DomainChardevSource{Pty: &libvirtxml.DomainChardevSourcePty{}},
			Log:    &libvirtxml.DomainChardevLog{File: drives.Console, Append: "off"},
		}},

		RNGs: []libvirtxml.DomainRNG{{Model: "virtio",
			Backend: &libvirtxml.DomainRNGBackend{Random: &libvirtxml.DomainRNGBackendRandom{Device: "/dev/urandom"}}}},
	}
	if arch == cpuarch.AMD64 {
		d.Devices.Videos = []libvirtxml.DomainVideo{{Model: libvirtxml.DomainVideoModel{Type: "vga"}}}
	}
	return d
}

// KVMWorks runs a guest whose BIOS finds no disk and so ends it. Where KVM is there but broken, as
// in some nested machines, that guest stalls. It cannot outlast the connection.
func (h *Host) KVMWorks(ctx context.Context) bool {
	if !cpuarch.Of(h.arch).BIOS { // UEFI never gives up, so there libvirt's word has to do.
		return h.checkRuns(h.arch, "kvm") == nil
	}
	probe := bareDomain(fmt.Sprintf("imgbuild-kvm-probe-%.8s", rand.Text()), h.arch, true, vm.Size{CPUs: 1, MemoryMiB: 64})
	probe.OS.BIOS = &libvirtxml.DomainBIOS{RebootTimeout: new(0)}
	probe.OnReboot, probe.OnPoweroff, probe.OnCrash = "destroy", "destroy", "destroy"
	handle, err := define(probe, func(text string) (golibvirt.Domain, error) {
		return h.daemon.DomainCreateXML(text, golibvirt.DomainStartAutodestroy)
	})
	if err != nil {
		return false
	}
	err = wait.PollUntilContextTimeout(ctx, 100*time.Millisecond, vm.ProbeTimeout, true, func(context.Context) (bool, error) {
		_, _, err := h.daemon.DomainGetState(handle, 0)
		return is(err, golibvirt.ErrNoDomain), nil
	})
	if err != nil {
		_ = h.daemon.DomainDestroy(handle)
	}
	return err == nil
}
