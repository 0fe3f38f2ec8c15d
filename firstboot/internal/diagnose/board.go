// Package diagnose finds out why a node is not Ready, and tells people: on the screen, on sticks and on the Node.
//
// It works beside the agent's loop, whose steps may each wait a minute on the very fault that it looks for.
// The two share nothing but a Board.
package diagnose

import (
	"sync"
	"sync/atomic"
	"time"

	"imgbuild/firstboot/internal/diagnose/netcheck"
	"imgbuild/internal/api/diagnosis"
)

const maxEvents = 10

// Snapshot is the join state that diagnostics read.
type Snapshot struct {
	// Target is the API server that the node belongs to, or is trying to join.
	Target netcheck.Target
	// FollowsClock says that the target's time counts for more than this machine's.
	FollowsClock bool
	// Bootstrapping is set until a control plane serves.
	Bootstrapping bool
	KubeletRuns   bool
	// Blocker is a fault that comes before the kubelet.
	Blocker diagnosis.Diagnosis
	// Wait is what the node waits for. It counts as a fault once it has lasted for WaitTimeout.
	Wait        diagnosis.Diagnosis
	WaitTimeout time.Duration
	// Pins tell another cluster's stick, and Tokens are to be kept out of reports.
	Pins, Tokens []string

	// failure is the diagnosis of the loop's last step.
	failure diagnosis.Diagnosis
}

// Event is a diagnosis that the cluster has not heard yet.
type Event struct {
	diagnosis.Diagnosis
	At time.Time
}

// Board is safe for concurrent use.
type Board struct {
	mutex    sync.Mutex
	snapshot Snapshot
	events   []Event
	repaired atomic.Bool
}

// Update changes the snapshot.
func (b *Board) Update(change func(*Snapshot)) {
	b.mutex.Lock()
	defer b.mutex.Unlock()
	failure := b.snapshot.failure
	change(&b.snapshot)
	b.snapshot.failure = failure
}

// SetFailure records why the loop's last step failed, or with the zero value that it did not.
func (b *Board) SetFailure(failure diagnosis.Diagnosis) {
	b.mutex.Lock()
	defer b.mutex.Unlock()
	b.snapshot.failure = failure
}

func (b *Board) read() Snapshot {
	b.mutex.Lock()
	defer b.mutex.Unlock()
	return b.snapshot
}

func (b *Board) addEvent(found diagnosis.Diagnosis) {
	b.mutex.Lock()
	defer b.mutex.Unlock()
	b.events = append(b.events[max(0, len(b.events)-maxEvents+1):], Event{found, time.Now()})
}

// TakeEvents returns the events since the last call.
func (b *Board) TakeEvents() (events []Event) {
	b.mutex.Lock()
	defer b.mutex.Unlock()
	events, b.events = b.events, nil
	return events
}

// TakeRepair reports whether the clock or the MTU was repaired since the last call.
func (b *Board) TakeRepair() bool { return b.repaired.Swap(false) }
