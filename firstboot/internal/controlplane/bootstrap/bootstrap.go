// Package bootstrap decides what a control plane without etcd data does. It touches nothing,
// so that every order of events can be tested.
package bootstrap

import (
	"fmt"
	"slices"
	"strings"

	"imgbuild/internal/api/memberapi"
	"imgbuild/internal/text/problem"
)

// Machine is the control plane that decides.
type Machine struct {
	Name string
	// Listed are the control planes of its inventory, in order. A lone one may list none.
	Listed   []string
	HeldData bool
	// Ordered is the operator's word that silent peers have no data.
	Ordered bool
	// Follows names the machine that restores the cluster. While it is set, the cluster that
	// this one was in, with the mark Restored, is not one to join.
	Follows  string
	Restored int64
}

// Action is what to do now.
type Action int

// The actions.
const (
	Wait Action = iota
	Start
	Join
)

// Decision is an Action, with the index of the peer to Join or the reason to Wait.
type Decision struct {
	Action  Action
	Sponsor int
	Reason  error
}

func wait(reason error) Decision { return Decision{Action: Wait, Reason: reason} }

// Decide takes the answers of the other control planes that could be reached, listed or not.
// Silence proves nothing, so only an order starts a cluster without an answer from each peer.
func Decide(self Machine, peers []memberapi.Status) Decision {
	if sponsor := chooseSponsor(self, peers); sponsor >= 0 {
		return Decision{Action: Join, Sponsor: sponsor}
	}
	var answered, holders, differing []string
	for _, peer := range peers {
		answered = append(answered, peer.Name)
		// A peer says Founding before it asks for the last time, so two never pass each other.
		if peer.HeldData || peer.Phase == memberapi.Founding {
			holders = append(holders, peer.Name)
		}
		if !slices.Equal(peer.Listed, self.Listed) {
			differing = append(differing, peer.Name)
		}
	}
	silent := slices.DeleteFunc(slices.Clone(self.Listed), func(name string) bool { return name == self.Name || slices.Contains(answered, name) })

	switch {
	case self.Follows != "" && !self.Ordered:
		return wait(fmt.Errorf("waits for %s to serve the restored cluster", self.Follows))
	case len(holders) > 0:
		return wait(problem.Errorf("waits for the cluster of %s to serve, and then joins it", list(holders)).
			WithRemedy("if most of its members are lost, run 'imgbuild cluster restore'"))
	case self.Ordered:
		return Decision{Action: Start}
	case self.HeldData:
		return wait(problem.New("has held etcd data and has none now, so it waits for a cluster to join",
			"run 'imgbuild cluster restore', or start an empty cluster with 'imgbuild cluster found'"))
	case len(self.Listed) < 2:
		return Decision{Action: Start}
	case len(silent) > 0:
		return wait(problem.Errorf("waits for %s to answer, in case there is a cluster already", list(silent)).
			WithRemedy("switch all control planes on, or run 'imgbuild cluster found'"))
	case len(differing) > 0:
		return wait(problem.Errorf("waits for %s to list the same control planes (%s)", list(differing), list(self.Listed)).
			WithRemedy("build all their images from one inventory"))
	case self.Listed[0] != self.Name:
		return wait(fmt.Errorf("waits for %s to found the cluster", self.Listed[0]))
	}
	return Decision{Action: Start}
}

// chooseSponsor prefers the latest restore, since members that missed it may still serve.
func chooseSponsor(self Machine, peers []memberapi.Status) int {
	best := -1
	for i, peer := range peers {
		superseded := self.Follows != "" && peer.Name != self.Follows && peer.Restored <= self.Restored
		if peer.Phase == memberapi.Member && peer.Serving && !superseded && (best < 0 || peer.Restored > peers[best].Restored) {
			best = i
		}
	}
	return best
}

func list(names []string) string {
	return strings.Join(slices.Compact(slices.Sorted(slices.Values(names))), ", ")
}
