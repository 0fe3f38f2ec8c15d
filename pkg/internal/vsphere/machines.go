package vsphere

import (
	"context"
	"errors"
	"fmt"
	"strings"
	"time"

	"github.com/vmware/govmomi/fault"
	"github.com/vmware/govmomi/object"
	"github.com/vmware/govmomi/ovf/importer"
	"github.com/vmware/govmomi/view"
	"github.com/vmware/govmomi/vim25/mo"
	"github.com/vmware/govmomi/vim25/types"

	"imgbuild/internal/guestinfo"
	"imgbuild/pkg/internal/machine"
)

const (
	// imagePrefix starts the name of a template. No machine of a pool has a dot in its name.
	imagePrefix = "image."
	// ovaNetwork is what the OVA calls its network.
	ovaNetwork = "VM Network"
)

type vm struct {
	machine.Machine
	handle     *object.VirtualMachine
	isTemplate bool
}

func (v vm) isImage() bool { return strings.HasPrefix(v.Name, imagePrefix) }

// list finds the owner's machines and templates in all of vCenter: by the tag in their notes,
// or else by their names.
func (s *Site) list(ctx context.Context) (owned []vm, err error) {
	kinds := []string{"VirtualMachine"}
	everything, err := view.NewManager(s.client).CreateContainerView(ctx, s.client.ServiceContent.RootFolder, kinds, true)
	if err != nil {
		return nil, err
	}
	defer func() { _ = everything.Destroy(ctx) }()
	var all []mo.VirtualMachine
	if err := everything.Retrieve(ctx, kinds, []string{"name", "config.annotation", "config.template", "runtime.powerState"}, &all); err != nil {
		return nil, err
	}
	for _, one := range all {
		config := one.Config
		if config == nil { // It is being made.
			config = &types.VirtualMachineConfigInfo{}
		}
		m, found := s.owner.Owns(config.Annotation)
		if !found {
			m.Name, found = strings.CutPrefix(one.Name, s.owner.Prefix())
		}
		if m.Running = one.Runtime.PowerState == types.VirtualMachinePowerStatePoweredOn; found {
			owned = append(owned, vm{m, object.NewVirtualMachine(s.client, one.Reference()), config.Template})
		}
	}
	return owned, nil
}

// Machines returns the owner's.
func (s *Site) Machines(ctx context.Context) (machines []machine.Machine, err error) {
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
func (s *Site) Create(ctx context.Context, spec machine.Spec) error {
	config, err := guestinfo.Encode(spec.Ignition)
	if err != nil {
		return err
	}
	return s.do(ctx, func() error {
		p, err := s.findPlace(ctx)
		if err == nil {
			err = s.removeWhere(ctx, func(v vm) bool { return v.Name == spec.Name })
		}
		if err != nil {
			return err
		}
		template, err := s.template(ctx, p, spec.Image)
		if err != nil {
			return fmt.Errorf("cannot upload %s: %w", spec.Image.Path, err)
		}
		cloned, err := await(ctx)(template.Clone(ctx, p.folder, s.owner.Prefix()+spec.Name, types.VirtualMachineCloneSpec{
			Location: types.VirtualMachineRelocateSpec{Pool: new(p.pool.Reference()), Datastore: new(p.datastore.Reference())},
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

func (s *Site) configure(ctx context.Context, clone *object.VirtualMachine, p place, spec machine.Spec, guest map[string]string) error {
	change := types.VirtualMachineConfigSpec{
		Annotation: s.owner.Tag(machine.Machine{Name: spec.Name, Revision: spec.Revision, Created: time.Now()}),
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
func (s *Site) template(ctx context.Context, p place, image machine.Image) (*object.VirtualMachine, error) {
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
	if err := s.removeWhere(ctx, func(v vm) bool { return v.Name == name }); err != nil {
		return nil, err
	}
	upload := importer.Importer{
		Log:    func(text string) (int, error) { return len(text), nil },
		Client: s.client, Finder: p.finder, Datacenter: p.datacenter, Datastore: p.datastore, ResourcePool: p.pool, Folder: p.folder,
		Archive: &importer.TapeArchive{Path: image.Path},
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

// Remove switches a machine off, and deletes it and its disks.
func (s *Site) Remove(ctx context.Context, name string) error {
	return s.do(ctx, func() error { return s.removeWhere(ctx, func(v vm) bool { return v.Name == name }) })
}

// Prune removes the templates but this image's.
func (s *Site) Prune(ctx context.Context, keep machine.Image) error {
	return s.do(ctx, func() error {
		return s.removeWhere(ctx, func(v vm) bool { return v.isImage() && v.Name != imagePrefix+keep.ID })
	})
}

// Destroy removes all that the owner has.
func (s *Site) Destroy(ctx context.Context) error {
	return s.do(ctx, func() error { return s.removeWhere(ctx, func(vm) bool { return true }) })
}

// Console has nothing to return, as vSphere keeps no text of a guest's.
func (*Site) Console(context.Context, string) ([]byte, error) { return nil, errors.ErrUnsupported }

func (s *Site) removeWhere(ctx context.Context, chosen func(vm) bool) error {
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
		if _, err := await(ctx)(v.handle.Destroy(ctx)); err != nil && !fault.Is(err, &types.ManagedObjectNotFound{}) {
			return fmt.Errorf("cannot delete %s: %w", v.Name, err)
		}
	}
	return nil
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
