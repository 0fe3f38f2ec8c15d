package admin

import (
	"cmp"
	"context"
	"maps"
	"slices"

	"golang.org/x/sync/errgroup"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"imgbuild/internal/api/clusterspec"
	"imgbuild/internal/api/clusterstate"
	"imgbuild/internal/kube/kubeclient"
	"imgbuild/internal/kube/label"
	"imgbuild/internal/kube/records"
	"imgbuild/pkg/nodeconfig"
)

// listing is all that the API knows about the cluster's machines.
type listing struct {
	spec     storedSpec
	nodes    map[string]corev1.Node
	machines map[string]clusterstate.Machine
	waiting  []clusterstate.Waiting
	backups  []clusterstate.BackupStatus
	ledger   clusterstate.Revocations
	// damaged names the records that were skipped, so that one does not stop every command.
	damaged []string
}

func (f *Fleet) takeListing(ctx context.Context) (listing, error) {
	c := listing{nodes: map[string]corev1.Node{}, machines: map[string]clusterstate.Machine{}}
	var err error
	// This goes first and alone, so that a cluster that is down is asked once.
	if c.spec, err = f.readSpec(ctx); err != nil {
		return listing{}, err
	}
	var group errgroup.Group
	group.Go(func() error {
		nodes, err := f.kube.Nodes().List(ctx, metav1.ListOptions{})
		if err != nil {
			return f.api.Explain(err)
		}
		for _, node := range nodes.Items {
			c.nodes[node.Name] = node
		}
		return nil
	})
	group.Go(func() error {
		records, err := f.kube.ConfigMaps(clusterstate.Namespace).List(ctx, metav1.ListOptions{LabelSelector: clusterstate.KindLabel})
		if err != nil {
			return f.api.Explain(err)
		}
		for i := range records.Items {
			if err := c.add(&records.Items[i]); err != nil {
				c.damaged = append(c.damaged, plain(err.Error()))
			}
		}
		return nil
	})
	group.Go(func() (err error) {
		c.ledger, err = getRecord[clusterstate.Revocations](ctx, f, clusterstate.RevocationsName)
		return err
	})
	if err := group.Wait(); err != nil {
		return listing{}, err
	}
	return c, nil
}

// Managed is false only for a cluster that surely runs no imgbuild-controller.
func (f *Fleet) Managed(ctx context.Context) bool {
	spec, err := f.readSpec(ctx)
	return err != nil || spec.secret != nil
}

// managedListing is for an admin's commands that would have no effect without the controller.
func (f *Fleet) managedListing(ctx context.Context) (listing, error) {
	c, err := f.takeListing(ctx)
	if err == nil {
		err = cmp.Or(c.spec.denied, c.spec.usable())
	}
	return c, err
}

func (c *listing) add(stored *corev1.ConfigMap) error {
	switch stored.Labels[clusterstate.KindLabel] {
	case clusterstate.KindMachine:
		machine, err := records.Decode[clusterstate.Machine](stored)
		if err != nil {
			return err
		}
		c.machines[machine.Record.Name] = machine.Record
	case clusterstate.KindBackup:
		status, err := records.Decode[clusterstate.BackupStatus](stored)
		if err != nil {
			return err
		}
		c.backups = append(c.backups, status.Record)
	case clusterstate.KindWaiting:
		waiting, err := records.Decode[clusterstate.Waiting](stored)
		if err != nil {
			return err
		}
		c.waiting = append(c.waiting, waiting.Record)
	}
	return nil
}

// names returns the node names that a machine or a Node holds, in order.
func (c listing) names() []string {
	names := slices.AppendSeq(slices.Collect(maps.Keys(c.machines)), maps.Keys(c.nodes))
	slices.Sort(names)
	return slices.Compact(names)
}

func (c listing) holds(name string) bool {
	_, recorded := c.machines[name]
	_, registered := c.nodes[name]
	return recorded || registered
}

func (c listing) revoked(name string) bool { return c.ledger.Holds(clusterstate.Subject{Node: name}) }

// role is the role of the machine that holds a name.
func (c listing) role(name string) nodeconfig.Role {
	if machine, recorded := c.machines[name]; recorded {
		return machine.Role
	}
	if _, labelled := c.nodes[name].Labels[label.ControlPlaneRole]; labelled {
		return nodeconfig.ControlPlane
	}
	return nodeconfig.Worker
}

// keptForControlPlane reports whether a control plane has the name, or is listed under it.
func (c listing) keptForControlPlane(name string) bool {
	row, _ := c.spec.Inventory.Named(name)
	return row.Role == nodeconfig.ControlPlane || c.role(name) == nodeconfig.ControlPlane
}

// workers returns the records of those that are not revoked, in order.
func (c listing) workers() (machines []clusterstate.Machine) {
	for _, name := range c.names() {
		if machine := c.machines[name]; machine.Role == nodeconfig.Worker && !c.revoked(name) {
			machines = append(machines, machine)
		}
	}
	return machines
}

// rowOf returns the row whose labels the controller gives a machine, or the zero row.
func (c listing) rowOf(inventory clusterspec.Inventory, machine clusterstate.Machine) clusterspec.Row {
	return machine.RowIn(inventory, func(name string) bool {
		_, taken := c.machines[name]
		return taken
	})
}

// withheldLabels returns the keys of a row's labels that its machine gets only once approved.
func withheldLabels(row clusterspec.Row, machine clusterstate.Machine) []string {
	if machine.AdmittedBy.Vouched() {
		return nil
	}
	return slices.DeleteFunc(slices.Sorted(maps.Keys(row.Labels)), func(key string) bool { return !label.NeedsVouching(key) })
}

func addressOf(node corev1.Node) string { return plain(kubeclient.InternalIP(node)) }
