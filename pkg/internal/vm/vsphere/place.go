package vsphere

import (
	"cmp"
	"context"
	"errors"
	"os"

	"github.com/vmware/govmomi/fault"
	"github.com/vmware/govmomi/find"
	"github.com/vmware/govmomi/object"
	"github.com/vmware/govmomi/vim25/mo"
	"github.com/vmware/govmomi/vim25/soap"
	"github.com/vmware/govmomi/vim25/types"

	"imgbuild/internal/text/problem"
	"imgbuild/pkg/internal/vm"
)

// leastRoom is what a thin clone takes before it runs any pod of the user's.
const leastRoom = 4 << 30

// place is where new machines go.
type place struct {
	finder     *find.Finder
	datacenter *object.Datacenter
	datastore  *object.Datastore
	network    object.NetworkReference
	pool       *object.ResourcePool
	folder     *object.Folder
}

func (s *Site) findPlace(ctx context.Context) (p place, err error) {
	explain := func(key, variable string, cause error) {
		if cause != nil && !fault.Is(cause, &types.NotAuthenticated{}) {
			cause = problem.Errorf("vCenter: %w", cause).WithRemedy("name one as vsphere.%s or %s", key, variable)
		}
		err = cmp.Or(err, cause)
	}
	var cause error
	p.finder = find.NewFinder(s.client)
	p.datacenter, cause = p.finder.DatacenterOrDefault(ctx, cmp.Or(s.settings.Datacenter, os.Getenv("GOVC_DATACENTER")))
	explain("datacenter", "GOVC_DATACENTER", cause)
	if err != nil {
		return p, err
	}
	p.finder.SetDatacenter(p.datacenter)
	p.datastore, cause = p.finder.DatastoreOrDefault(ctx, cmp.Or(s.settings.Datastore, os.Getenv("GOVC_DATASTORE")))
	explain("datastore", "GOVC_DATASTORE", cause)
	p.network, cause = p.finder.NetworkOrDefault(ctx, cmp.Or(s.settings.Network, os.Getenv("GOVC_NETWORK")))
	explain("network", "GOVC_NETWORK", cause)
	p.folder, cause = p.finder.FolderOrDefault(ctx, cmp.Or(s.settings.Folder, os.Getenv("GOVC_FOLDER")))
	explain("folder", "GOVC_FOLDER", cause)
	pool := cmp.Or(s.settings.ResourcePool, os.Getenv("GOVC_RESOURCE_POOL"))
	if cluster := os.Getenv("GOVC_CLUSTER"); pool == "" && cluster != "" {
		pool = cluster + "/Resources"
	}
	p.pool, cause = p.finder.ResourcePoolOrDefault(ctx, pool)
	explain("resource_pool", "GOVC_RESOURCE_POOL", cause)
	return p, err
}

// Check says why machines of these sizes could not start.
func (s *Site) Check(ctx context.Context, sizes []vm.Size) error {
	return s.do(ctx, func() error {
		p, err := s.findPlace(ctx)
		if err != nil {
			return err
		}
		return cmp.Or(s.checkPrivileges(ctx, p), checkDatastore(ctx, p, len(sizes)), s.checkMemory(ctx, p, sizes))
	})
}

func (s *Site) checkPrivileges(ctx context.Context, p place) error {
	own, err := s.sessions.UserSession(ctx)
	if err != nil {
		return err
	} else if own == nil {
		return soap.WrapVimFault(&types.NotAuthenticated{})
	}
	var lacking error
	for _, need := range []struct {
		name       string
		on         object.Reference
		privileges []string
	}{
		{p.datastore.InventoryPath, p.datastore, []string{"Datastore.AllocateSpace"}},
		{p.network.GetInventoryPath(), p.network, []string{"Network.Assign"}},
		{p.pool.InventoryPath, p.pool, []string{"Resource.AssignVMToPool", "VApp.Import"}},
		{p.folder.InventoryPath, p.folder, []string{
			"VirtualMachine.Config.AddNewDisk", "VirtualMachine.Config.AdvancedConfig", "VirtualMachine.Config.Annotation",
			"VirtualMachine.Config.CPUCount", "VirtualMachine.Config.DiskExtend", "VirtualMachine.Config.EditDevice", "VirtualMachine.Config.Memory",
			"VirtualMachine.Interact.PowerOff", "VirtualMachine.Interact.PowerOn",
			"VirtualMachine.Inventory.CreateFromExisting", "VirtualMachine.Inventory.Delete",
			"VirtualMachine.Provisioning.DeployTemplate", "VirtualMachine.Provisioning.MarkAsTemplate",
		}},
	} {
		held, err := object.NewAuthorizationManager(s.client).HasPrivilegeOnEntity(ctx, need.on.Reference(), own.Key, need.privileges)
		if err != nil {
			return err
		}
		for i, has := range held {
			if !has {
				lacking = errors.Join(lacking, problem.Errorf("%s lacks the privilege %s on %s", own.UserName, need.privileges[i], need.name).
					WithRemedy("grant it in vCenter"))
			}
		}
	}
	return lacking
}

func checkDatastore(ctx context.Context, p place, machines int) error {
	var store mo.Datastore
	switch err := p.datastore.Properties(ctx, p.datastore.Reference(), []string{"summary"}, &store); {
	case err != nil:
		return err
	case !store.Summary.Accessible:
		return problem.Errorf("the datastore %s is not accessible", store.Summary.Name).WithRemedy("repair that, or name another")
	case store.Summary.FreeSpace < int64(machines)*leastRoom:
		return problem.Errorf("the datastore %s has %d GiB free, and %d machines need %d",
			store.Summary.Name, store.Summary.FreeSpace>>30, machines, machines*leastRoom>>30).
			WithRemedy("free some, or name another")
	}
	return nil
}
