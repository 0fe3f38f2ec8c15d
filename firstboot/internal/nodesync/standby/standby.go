// Package standby holds the addresses of LoadBalancer Services that the controller has named this node for, whenever
// no other machine answers for them.
package standby

import (
	"context"
	"errors"
	"maps"
	"net/netip"
	"slices"
	"strings"
	"sync"
	"time"

	"imgbuild/firstboot/internal/host/address"
	"imgbuild/internal/api/clusterstate"
	"imgbuild/internal/sys/backoff"
)

// Keeper outlasts the agent's sessions, so that a new certificate interrupts no Service. Its zero value stands by for nothing.
type Keeper struct {
	mutex   sync.Mutex
	watches map[netip.Addr]*watch
}

// watch is the work on one address. The Keeper's mutex guards its fields.
type watch struct {
	rank    int
	held    bool
	problem error
	stop    func()
}

// Follow stands by for exactly these addresses, until the next Follow or the end of the program.
func (k *Keeper) Follow(ctx context.Context, wanted clusterstate.Standby, pods netip.Prefix) {
	var ended []*watch
	k.mutex.Lock()
	if k.watches == nil {
		k.watches = map[netip.Addr]*watch{}
	}
	for a, w := range k.watches {
		if _, kept := wanted[a]; !kept {
			ended = append(ended, w)
			delete(k.watches, a)
		}
	}
	for a, rank := range wanted {
		if k.watches[a] == nil {
			k.watches[a] = k.start(context.WithoutCancel(ctx), &address.Floating{Address: a, Pods: pods})
		}
		k.watches[a].rank = rank
	}
	k.mutex.Unlock()
	for _, w := range ended {
		w.stop()
	}
}

func (k *Keeper) start(ctx context.Context, floating *address.Floating) *watch {
	ctx, cancel := context.WithCancel(ctx)
	var running sync.WaitGroup
	w := &watch{stop: func() { cancel(); running.Wait() }}
	running.Go(func() {
		for ctx.Err() == nil {
			k.mutex.Lock()
			rank := w.rank
			k.mutex.Unlock()
			held, err := floating.Step(ctx, rank)
			k.mutex.Lock()
			w.held, w.problem = held, err
			k.mutex.Unlock()
			// Without a link, the address would come back beside its next holder's.
			if err != nil && !held {
				_ = floating.Release()
				backoff.Sleep(ctx, time.Second)
			}
		}
		_ = floating.Release() // Otherwise the kernel drops it within a minute.
	})
	return w
}

// Held returns the value of clusterstate.HeldAnnotation, and what goes wrong.
func (k *Keeper) Held() (list string, problem error) {
	k.mutex.Lock()
	defer k.mutex.Unlock()
	var held []string
	for _, a := range slices.SortedFunc(maps.Keys(k.watches), netip.Addr.Compare) {
		problem = errors.Join(problem, k.watches[a].problem)
		if k.watches[a].held {
			held = append(held, a.String())
		}
	}
	return strings.Join(held, ","), problem
}
