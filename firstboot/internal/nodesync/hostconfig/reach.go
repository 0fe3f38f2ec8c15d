package hostconfig

import (
	"context"
	"errors"
	"fmt"
	"net/netip"
	"slices"
	"time"

	"imgbuild/internal/sys/backoff"
)

const (
	// settleTime lets the old network end, which would otherwise pass for the new one.
	settleTime = 4 * time.Second
	// reachTimeout covers DHCP, and a switch port that has to learn the spanning tree.
	reachTimeout = time.Minute
	steadyChecks = 3
)

// Way is how a node reaches its cluster.
type Way struct {
	// Endpoint is the API server's HOST:PORT.
	Endpoint string
	Pods     netip.Prefix
	// Moving says that the site is being renumbered, so its new router may be yet to come.
	Moving bool
	// TakeAddress has a worker hold the address in its state.
	TakeAddress func(context.Context) error
}

// Lines asks the network.
type Lines interface {
	// Reaches fails unless something answers at HOST:PORT, even if only to refuse.
	Reaches(ctx context.Context, endpoint string) error
	Answers(ctx context.Context, neighbour netip.Addr) bool
	Neighbours(pods netip.Prefix) []netip.Addr
}

func (k *Keeper) awaitReach(ctx context.Context, c networkChange, way Way) (fault error) {
	backoff.Sleep(ctx, settleTime)
	steady := 0
	for start := time.Now(); steady < steadyChecks && ctx.Err() == nil; backoff.Sleep(ctx, time.Second) {
		steady++
		if fault = k.checkReach(ctx, c, way); fault != nil {
			steady = 0
		}
		if fault != nil && time.Since(start) > reachTimeout {
			break
		}
	}
	return fault
}

func (k *Keeper) checkReach(ctx context.Context, c networkChange, way Way) error {
	// A control plane reaches its own API server through any network.
	if len(c.witnesses) > 0 && !slices.ContainsFunc(c.witnesses, func(other netip.Addr) bool { return k.Lines.Answers(ctx, other) }) {
		return errors.New("they cut the node off from its neighbours")
	}
	if err := k.Lines.Reaches(ctx, way.Endpoint); err != nil {
		return fmt.Errorf("they cut the node off from the API server (%w)", err)
	}
	if c.network == nil || c.network.Gateway == c.former.Gateway || way.Moving {
		return nil
	}
	if gateway, err := netip.ParseAddr(c.network.Gateway); err == nil && !k.Lines.Answers(ctx, gateway) {
		return fmt.Errorf("no machine has the address of the gateway, %s", gateway)
	}
	return nil
}
