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

// takeTurn returns nil once this machine may restart its pods. The holder's API server is down
// and cannot renew the Lease, so it has no term: it lasts while the holder answers as a member.
func (s *supervisor) takeTurn(ctx context.Context, members []etcd.Member) error {
	if len(members) == 1 {
		return nil
	}
	s.rollout.mayHaveTurn = true
	var turn lease
	err := s.api.Get(ctx, leases+"/"+turnName, &turn)
	switch holder := turn.Spec.Holder; {
	case apierrors.IsNotFound(err):
		turn.Metadata.Name, turn.Spec.Holder = turnName, s.name
		err = s.api.Create(ctx, leases, turn)
	case err != nil || holder == s.name:
	case s.answersAsMember(ctx, holder, members):
		return busyf("waits for %s to finish taking up the new settings", holder)
	default:
		err = s.passTurn(ctx, turn, s.name)
	}
	if apierrors.IsConflict(err) || apierrors.IsAlreadyExists(err) {
		return busyf("waits for its turn to take up the new settings")
	}
	return err
}

func (s *supervisor) answersAsMember(ctx context.Context, name string, members []etcd.Member) bool {
	if name == "" {
		return false
	}
	hosts := s.listedHosts()
	for _, member := range members { // It may be between two addresses.
		if member.Name == name {
			hosts = append(hosts, member.Address().String())
		}
	}
	return slices.ContainsFunc(s.ask(ctx, hosts).answers, func(peer memberapi.Status) bool {
		return peer.Name == name && peer.Phase == memberapi.Member
	})
}

// endTurn frees the Lease if this machine has it, perhaps from before a reboot.
func (s *supervisor) endTurn(ctx context.Context) error {
	if !s.rollout.mayHaveTurn {
		return nil
	}
	var turn lease
	err := s.api.Get(ctx, leases+"/"+turnName, &turn)
	if err == nil && turn.Spec.Holder == s.name {
		err = s.passTurn(ctx, turn, "")
	}
	if err != nil && !apierrors.IsNotFound(err) {
		return err
	}
	s.rollout.mayHaveTurn = false
	return nil
}

// passTurn fails if the Lease has changed since it was read.
func (s *supervisor) passTurn(ctx context.Context, turn lease, to string) error {
	turn.Spec.Holder = to
	patch, err := json.Marshal(turn)
	if err != nil {
		return err
	}
	return s.api.Patch(ctx, leases+"/"+turnName, patch)
}

// endOldLease spares the only controller manager the wait for the Lease of an earlier one. If
// it has just taken the Lease itself, it makes it again.
func (s *supervisor) endOldLease(ctx context.Context) {
	_ = s.api.Delete(ctx, leases+"/kube-controller-manager") // Otherwise the Lease runs out.
}
