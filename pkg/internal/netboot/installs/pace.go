package installs

import (
	"fmt"

	"imgbuild/pkg/nodeconfig"
)

// tally counts the listed workers. It is made again after each change.
type tally struct {
	valid bool
	// inWave have started in this wave, and open are those of them whose fate is not known.
	installing, inWave, open, blamed int
}

func (r *Rollout) count() tally {
	if r.tally.valid {
		return r.tally
	}
	r.tally = tally{valid: true}
	add := func(count *int, when bool) {
		if when {
			*count++
		}
	}
	for name, rec := range r.records {
		if rec.Wave == 0 {
			continue
		}
		if _, listed := r.entries[name]; listed {
			add(&r.tally.installing, rec.Stage == Installing)
			add(&r.tally.blamed, rec.Blamed)
			add(&r.tally.inWave, rec.Wave == r.wave)
			add(&r.tally.open, rec.Wave == r.wave && !rec.Proven && !rec.Blamed && rec.Stage != Failed)
		}
	}
	return r.tally
}

func (r *Rollout) paused() bool { return r.count().blamed >= r.limits.MaxFailures }

// holdBack returns why a machine must wait, or "". Only a machine's first try waits for waves and
// pauses, so that a corrected row heals a failure and diskless workers return after a power cut.
func (r *Rollout) holdBack(entry Entry, rec *record) string {
	if entry.Role == nodeconfig.ControlPlane {
		return ""
	}
	count, first := r.count(), rec.Wave == 0
	if rec.Stage == Installing {
		count.installing-- // It has lost power, and keeps its place.
	}
	switch {
	case r.nodes == nil:
		return "the cluster's API does not answer yet"
	case first && r.paused():
		return "the rollout is paused, as too many machines have failed: see to them, or run 'imgbuild nodes resume'"
	case first && count.inWave >= r.limits.Wave && count.open > 0:
		return fmt.Sprintf("wave %d has yet to end", r.wave)
	case count.installing >= r.limits.Concurrency:
		return "other machines are installing"
	case first && count.inWave >= r.limits.Wave:
		r.wave, r.tally = r.wave+1, tally{}
	}
	return ""
}
