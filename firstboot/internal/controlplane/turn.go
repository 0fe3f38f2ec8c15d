package controlplane

import (
	"context"
	"encoding/json"
	"slices"

	apierrors "k8s.io/apimachinery/pkg/api/errors"

	"imgbuild/firstboot/internal/controlplane/etcd"
	"imgbuild/internal/api/memberapi"
)

const (
	leases = "/apis/coordination.k8s.io/v1/namespaces/kube-system/leases"
	// turnName is the Lease that lets one control plane at a time restart its pods.
	turnName = "imgbuild-rollout"
)

type lease struct {
	Metadata struct {
		Name            string `json:"name"`
		ResourceVersion string `json:"resourceVersion,omitempty"`
	} `json:"metadata"`
	Spec struct {
		Holder string `json:"holderIdentity"`
	} `json:"spec"`
}

// turn lets one control plane at a time restart its pods.
type turn struct {
	*parts
	// released says that this machine surely does not have the Lease.
	released bool
}

// take returns nil once this machine may restart its pods. The holder's API server is down
// and cannot renew the Lease, so it has no term: it lasts while the holder answers as a member.
func (t *turn) take(ctx context.Context, members []etcd.Member) error {
	if len(members) == 1 {
		return nil
	}
	t.released = false
	var current lease
	err := t.api.Get(ctx, leases+"/"+turnName, &current)
	switch holder := current.Spec.Holder; {
	case apierrors.IsNotFound(err):
		current.Metadata.Name, current.Spec.Holder = turnName, t.name
		err = t.api.Create(ctx, leases, current)
	case err != nil || holder == t.name:
	case t.answersAsMember(ctx, holder, members):
		return busyf("waits for %s to finish taking up the new settings", holder)
	default:
		err = t.pass(ctx, current, t.name)
	}
	if apierrors.IsConflict(err) || apierrors.IsAlreadyExists(err) {
		return busyf("waits for its turn to take up the new settings")
	}
	return err
}

func (t *turn) answersAsMember(ctx context.Context, name string, members []etcd.Member) bool {
	if name == "" {
		return false
	}
	hosts := t.listedHosts()
	for _, member := range members { // It may be between two addresses.
		if member.Name == name {
			hosts = append(hosts, member.Address().String())
		}
	}
	return slices.ContainsFunc(t.peers.ask(ctx, hosts).answers, func(peer memberapi.Status) bool {
		return peer.Name == name && peer.Phase == memberapi.Member
	})
}

// end frees the Lease if this machine has it, perhaps from before a reboot.
func (t *turn) end(ctx context.Context) error {
	if t.released {
		return nil
	}
	var current lease
	err := t.api.Get(ctx, leases+"/"+turnName, &current)
	if err == nil && current.Spec.Holder == t.name {
		err = t.pass(ctx, current, "")
	}
	if err != nil && !apierrors.IsNotFound(err) {
		return err
	}
	t.released = true
	return nil
}

// pass fails if the Lease has changed since it was read.
func (t *turn) pass(ctx context.Context, current lease, to string) error {
	current.Spec.Holder = to
	patch, err := json.Marshal(current)
	if err != nil {
		return err
	}
	return t.api.Patch(ctx, leases+"/"+turnName, patch)
}

// endOldLease spares the only controller manager the wait for the Lease of an earlier one. If
// it has just taken the Lease itself, it makes it again.
func endOldLease(ctx context.Context, api apiClient) {
	_ = api.Delete(ctx, leases+"/kube-controller-manager") // Otherwise the Lease runs out.
}
