package vsphere

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/vmware/govmomi/fault"
	"github.com/vmware/govmomi/object"
	"github.com/vmware/govmomi/ovf/importer"
	"github.com/vmware/govmomi/view"
	"github.com/vmware/govmomi/vim25/mo"
	"github.com/vmware/govmomi/vim25/types"

	"imgbuild/internal/sys/guestinfo"
	"imgbuild/pkg/internal/vm"
)

const (
	// imagePrefix starts the name of a template. No machine of a pool has a dot in its name.
	imagePrefix = "image."
	// ovaNetwork is what the OVA calls its network.
	ovaNetwork = "VM Network"
)

type virtualMachine struct {
	vm.Machine
	handle     *object.VirtualMachine
	isTemplate bool
	// notes and uuid are the VM's own, whatever its tag says.
	notes, uuid string
}

func (v virtualMachine) isImage() bool { return strings.HasPrefix(v.Name, imagePrefix) }

// list finds the owner's machines and templates in all of vCenter.
func (s *Site) list(ctx context.Context) (owned []virtualMachine, err error) {
	kinds := []string{"VirtualMachine"}
	everything, err := view.NewManager(s.client).CreateContainerView(ctx, s.client.ServiceContent.RootFolder, kinds, true)
	if err != nil {
		return nil, err
	}
	defer func() { _ = everything.Destroy(ctx) }()
	var all []mo.VirtualMachine
	properties := []string{"name", "config.annotation", "config.template", "config.instanceUuid", "runtime.powerState", "runtime.bootTime"}
	if err := everything.Retrieve(ctx, kinds, properties, &all); err != nil {
		return nil, err
	}
	picker := vm.Picker{Owner: s.owner}
	for _, one := range all {
		config := one.Config
		if config == nil { // It is being made.
			config = &types.VirtualMachineConfigInfo{}
		}
		m, found := picker.Add(vm.VM{Name: one.Name, Description: config.Annotation, UUID: config.InstanceUuid})
		if !found {
			continue
		}
		m.Running = one.Runtime.PowerState == types.VirtualMachinePowerStatePoweredOn
		if boot := one.Runtime.BootTime; boot != nil && boot.After(m.Started) {
			m.Started = *boot
		}
		handle := object.NewVirtualMachine(s.client, one.Reference())
		owned = append(owned, virtualMachine{Machine: m, handle: handle, isTemplate: config.Template, notes: config.Annotation, uuid: config.InstanceUuid})
	}
	if err := picker.Err(); err != nil {
		return nil, err
	}
	return owned, nil
}

// Adopt writes each VM's UUID into a tag that lacks it, so that later clones are told from it.
func (s *Site) Adopt(ctx context.Context) error {
	return s.each(ctx, func(v virtualMachine) bool { return v.UUID == "" && !v.Created.IsZero() }, func(v virtualMachine) error { return s.retag(ctx, v) })
}

// MarkJoined notes in a machine's tag that it is no longer new.
func (s *Site) MarkJoined(ctx context.Context, name string) error {
	return s.each(ctx, func(v virtualMachine) bool { return v.Name == name }, func(v virtualMachine) error {
		v.New = false
		return s.retag(ctx, v)
	})
}

func (s *Site) retag(ctx context.Context, v virtualMachine) error {
	v.UUID = v.uuid
	_, err := await(ctx)(v.handle.Reconfigure(ctx, types.VirtualMachineConfigSpec{Annotation: s.owner.Retag(v.notes, v.Machine)}))
	return err
}

// Start switches on a machine that is off, or resumes one that is suspended.
func (s *Site) Start(ctx context.Context, name string) error {
	return s.each(ctx, func(v virtualMachine) bool { return v.Name == name && !v.Running }, func(v virtualMachine) error {
		v.Started = time.Now() // vCenter's boot time does not change with a resume.
		if err := s.retag(ctx, v); err != nil {
			return err
		}
		_, err := await(ctx)(v.handle.PowerOn(ctx))
		return err
	})
}

// each calls change for the chosen VMs.
func (s *Site) each(ctx context.Context, chosen func(virtualMachine) bool, change func(virtualMachine) error) error {
	return s.do(ctx, func() error {
		owned, err := s.list(ctx)
		for _, v := range owned {
			if chosen(v) {
				err = errors.Join(err, change(v))
			}
		}
		return err
	})
}

// Machines returns the owner's machines.
func (s *Site) Machines(ctx context.Context) (machines []vm.Machine, err error) {
	err = s.do(ctx, func() error {
		owned, err := s.list(ctx)
		for _, v := range owned {
			if !v.isImage() {
				machines = append(machines, v.Machine)
			}
		}
		return err
	})
	return machines, err
}

// Create clones a machine in place of what an interrupted try has left, and starts it.
func (s *Site) Create(ctx context.Context, spec vm.Spec) error {
	config, err := guestinfo.Encode(spec.Ignition)
	if err != nil {
		return err
	}
	return s.do(ctx, func() error {
		p, err := s.findPlace(ctx)
		if err == nil {
			err = s.removeWhere(ctx, func(v virtualMachine) bool { return v.Name == spec.Name })
		}
		if err != nil {
			return err
		}
		host, err := s.chooseHost(ctx, p)
		if err != nil {
			return err
		}
		template, err := s.template(ctx, p, host, spec.Image)
		if err != nil {
			return fmt.Errorf("cannot upload %s: %w", spec.Image.Path, err)
		}
		cloned, err := await(ctx)(template.Clone(ctx, p.folder, s.owner.VMName(spec.Name), types.VirtualMachineCloneSpec{
			Location: types.VirtualMachineRelocateSpec{
				Pool: new(p.pool.Reference()), Host: new(host.Reference()), Datastore: new(p.datastore.Reference()),
			},
		}))
		if err != nil {
			return fmt.Errorf("cannot clone the template: %w", err)
		}
		clone := object.NewVirtualMachine(s.client, cloned.Result.(types.ManagedObjectReference))
		if err := s.configure(ctx, clone, p, spec, config); err != nil {
			return err
		}
		_, err = await(ctx)(clone.PowerOn(ctx))
		return err
	})
}

func (s *Site) configure(ctx context.Context, clone *object.VirtualMachine, p place, spec vm.Spec, guest map[string]string) error {
	var made mo.VirtualMachine
	if err := clone.Properties(ctx, clone.Reference(), []string{"config.instanceUuid"}, &made); err != nil {
		return err
	}
	tagged := vm.Machine{Name: spec.Name, Revision: spec.Revision, Created: time.Now(), UUID: made.Config.InstanceUuid, New: true}
	change := types.VirtualMachineConfigSpec{
		Annotation: s.owner.Tag(tagged),
		NumCPUs:    int32(spec.CPUs), MemoryMB: int64(spec.MemoryMiB),
		// vSphere's CSI driver finds disks by this.
		ExtraConfig: []types.BaseOptionValue{&types.OptionValue{Key: "disk.enableUUID", Value: "TRUE"}},
	}
	for key, value := range guest {
		change.ExtraConfig = append(change.ExtraConfig, &types.OptionValue{Key: key, Value: value})
	}
	devices, devicesErr := clone.Device(ctx)
	network, networkErr := p.network.EthernetCardBackingInfo(ctx)
	if err := errors.Join(devicesErr, networkErr); err != nil {
		return err
	}
	for _, device := range devices {
		if card, ok := device.(types.BaseVirtualEthernetCard); ok {
			card.GetVirtualEthernetCard().Backing = network // The template may be from before a change of network.
		} else if disk, ok := device.(*types.VirtualDisk); ok && int64(spec.DiskGiB)<<20 > disk.CapacityInKB {
			disk.CapacityInKB, disk.CapacityInBytes = int64(spec.DiskGiB)<<20, int64(spec.DiskGiB)<<30
		} else {
			continue
		}
		change.DeviceChange = append(change.DeviceChange, &types.VirtualDeviceConfigSpec{Operation: types.VirtualDeviceConfigSpecOperationEdit, Device: device})
	}
	_, err := await(ctx)(clone.Reconfigure(ctx, change))
	return err
}

// template uploads an image once. It becomes a template last, so one that is, is whole.
func (s *Site) template(ctx context.Context, p place, host *object.HostSystem, image vm.Image) (*object.VirtualMachine, error) {
	name := imagePrefix + image.ID
	owned, err := s.list(ctx)
	if err != nil {
		return nil, err
	}
	for _, v := range owned {
		if v.Name == name && v.isTemplate {
			return v.handle, nil
		}
	}
	if err := s.removeWhere(ctx, func(v virtualMachine) bool { return v.Name == name }); err != nil {
		return nil, err
	}
	upload := importer.Importer{
		Log:    func(text string) (int, error) { return len(text), nil },
		Client: s.client, Finder: p.finder, Datacenter: p.datacenter, Datastore: p.datastore, ResourcePool: p.pool, Folder: p.folder,
		Host: host, Archive: &importer.TapeArchive{Path: image.Path},
	}
	made, err := upload.Import(ctx, "*.ovf", importer.Options{
		Name: new(s.owner.Prefix() + name), DiskProvisioning: string(types.OvfCreateImportSpecParamsDiskProvisioningTypeThin),
		NetworkMapping: []importer.Network{{Name: ovaNetwork, Network: p.network.GetInventoryPath()}},
	})
	if err != nil {
		return nil, err
	}
	template := object.NewVirtualMachine(s.client, *made)
	return template, template.MarkAsTemplate(ctx)
}

// Remove switches a machine off, and deletes it and its own disk.
func (s *Site) Remove(ctx context.Context, name string) error {
	return s.do(ctx, func() error { return s.removeWhere(ctx, func(v virtualMachine) bool { return v.Name == name }) })
}

// Prune removes the templates but this image's.
func (s *Site) Prune(ctx context.Context, keep vm.Image) error {
	return s.do(ctx, func() error {
		return s.removeWhere(ctx, func(v virtualMachine) bool { return v.isImage() && v.Name != imagePrefix+keep.ID })
	})
}

// Destroy removes all that the owner has.
func (s *Site) Destroy(ctx context.Context) error {
	return s.do(ctx, func() error { return s.removeWhere(ctx, func(virtualMachine) bool { return true }) })
}

// Console has nothing to return, as vSphere keeps no text of a guest's.
func (*Site) Console(context.Context, string) ([]byte, error) { return nil, errors.ErrUnsupported }

func (s *Site) removeWhere(ctx context.Context, chosen func(virtualMachine) bool) error {
	owned, err := s.list(ctx)
	if err != nil {
		return err
	}
	for _, v := range owned {
		if !chosen(v) {
			continue
		}
		if v.Running {
			_, _ = await(ctx)(v.handle.PowerOff(ctx)) // If it is still on, the next call says so.
		}
		err := detachVolumes(ctx, v.handle)
		if err == nil {
			_, err = await(ctx)(v.handle.Destroy(ctx))
		}
		if err != nil && !fault.Is(err, &types.ManagedObjectNotFound{}) {
			return fmt.Errorf("cannot delete %s: %w", v.Name, err)
		}
	}
	return nil
}

// detachVolumes takes every disk but the first off a VM. vCenter deletes all disks with their VM, and a storage driver
// leaves its volumes attached to a node that has not been drained.
func detachVolumes(ctx context.Context, handle *object.VirtualMachine) error {
	devices, err := handle.Device(ctx)
	if err != nil {
		return err
	}
	disks := devices.SelectByType((*types.VirtualDisk)(nil))
	if len(disks) < 2 {
		return nil
	}
	slices.SortFunc(disks, func(a, b types.BaseVirtualDevice) int {
		return cmp.Compare(a.GetVirtualDevice().Key, b.GetVirtualDevice().Key)
	})
	const keepFiles = true
	return handle.RemoveDevice(ctx, keepFiles, disks[1:]...)
}

// await takes the results of a call that starts a task.
func await(ctx context.Context) func(*object.Task, error) (*types.TaskInfo, error) {
	return func(task *object.Task, err error) (*types.TaskInfo, error) {
		if err != nil {
			return nil, err
		}
		return task.WaitForResultEx(ctx)
	}
}
