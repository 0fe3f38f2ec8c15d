package upgrade

import (
	"maps"
	"time"

	"imgbuild/internal/api/clusterstate"
	"imgbuild/internal/kube/drain"
)

// drains holds this controller's drains that are under way, by the node's name.
type drains map[string]turnDrain

type turnDrain struct {
	*drain.Drain
	// since tells the turn from a later one of the same node.
	since time.Time
}

// of returns a turn's drain, and begins one if there is none.
func (d drains) of(turn clusterstate.Turn) *drain.Drain {
	if known, found := d[turn.Name]; !found || !known.since.Equal(turn.Since) {
		d[turn.Name] = turnDrain{drain.New(turn.Name, drain.ForReboot), turn.Since}
	}
	return d[turn.Name].Drain
}

// dropEnded forgets the drains whose turns have moved on.
func (d drains) dropEnded(turns map[string]clusterstate.Turn) {
	maps.DeleteFunc(d, func(name string, _ turnDrain) bool { return turns[name].Step != clusterstate.StepDrain })
}
