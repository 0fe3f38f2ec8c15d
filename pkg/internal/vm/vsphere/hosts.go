package vsphere

import (
	"cmp"
	"context"
	"slices"

	"github.com/vmware/govmomi/object"
	"github.com/vmware/govmomi/property"
	"github.com/vmware/govmomi/vim25/mo"
	"github.com/vmware/govmomi/vim25/types"

	"imgbuild/internal/text/problem"
	"imgbuild/pkg/internal/vm"
)

// usableHosts returns the hosts behind the resource pool that can take a new machine. There is at least one.
func (s *Site) usableHosts(ctx context.Context, p place) ([]mo.HostSystem, error) {
	owner, err := p.pool.Owner(ctx)
	if err != nil {
		return nil, err
	}
	collector := property.DefaultCollector(s.client)
	var cluster mo.ComputeResource
	if err := collector.RetrieveOne(ctx, owner.Reference(), []string{"host"}, &cluster); err != nil {
		return nil, err
	}
	var hosts []mo.HostSystem
	if len(cluster.Host) > 0 {
		if err := collector.Retrieve(ctx, cluster.Host, []string{"summary", "datastore", "network"}, &hosts); err != nil {
			return nil, err
		}
	}
	hosts = slices.DeleteFunc(hosts, func(host mo.HostSystem) bool { return !isUsable(host, p) })
	if len(hosts) == 0 {
		return nil, problem.Errorf("no host of %s is connected, out of maintenance and has both the datastore %s and the network %s",
			p.pool.InventoryPath, p.datastore.InventoryPath, p.network.GetInventoryPath()).
			WithRemedy("name others, or repair a host")
	}
	return hosts, nil
}

func isUsable(host mo.HostSystem, p place) bool {
	runtime := host.Summary.Runtime
	if runtime == nil || host.Summary.Hardware == nil {
		return false
	}
	return runtime.ConnectionState == types.HostSystemConnectionStateConnected && !runtime.InMaintenanceMode &&
		slices.Contains(host.Datastore, p.datastore.Reference()) && slices.Contains(host.Network, p.network.Reference())
}

func freeMiB(host mo.HostSystem) int64 {
	return host.Summary.Hardware.MemorySize>>20 - int64(host.Summary.QuickStats.OverallMemoryUsage)
}

// chooseHost returns the host with the most free memory. vCenter chooses one itself only in a cluster whose DRS
// is automatic, and there it may still move the machine when it starts.
func (s *Site) chooseHost(ctx context.Context, p place) (*object.HostSystem, error) {
	hosts, err := s.usableHosts(ctx, p)
	if err != nil {
		return nil, err
	}
	best := slices.MaxFunc(hosts, func(a, b mo.HostSystem) int { return cmp.Compare(freeMiB(a), freeMiB(b)) })
	return object.NewHostSystem(s.client, best.Reference()), nil
}

func (s *Site) checkMemory(ctx context.Context, p place, sizes []vm.Size) error {
	hosts, err := s.usableHosts(ctx, p)
	if err != nil {
		return err
	}
	var free int64
	for _, host := range hosts {
		free += freeMiB(host)
	}
	return vm.CheckMemory(p.pool.InventoryPath, free, sizes)
}
