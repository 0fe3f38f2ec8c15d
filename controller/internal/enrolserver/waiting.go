package enrolserver

import (
	"context"
	"errors"
	"slices"
	"sync"
	"time"

	"golang.org/x/time/rate"

	"imgbuild/controller/internal/admission"
	"imgbuild/controller/internal/view"
	"imgbuild/internal/api/clusterstate"
	"imgbuild/internal/kube/records"
	"imgbuild/internal/text/problem"
)

const (
	maxWaiting = 200
	// Strangers are listed only up to maxStrangers. The other places are for machines that
	// hold a credential.
	maxStrangers = 150

	// A machine that keeps asking is written down anew after seenInterval, or after
	// changeInterval if it has something new to show.
	seenInterval, changeInterval = 5 * time.Minute, 2 * time.Second
	strangerWritesPerSecond      = 5

	forgetAfter, forgetApprovedAfter = 30 * time.Minute, 7 * 24 * time.Hour
	tidyInterval                     = 30 * time.Second
)

var errListFull = problem.Errorf("the list of machines that wait for approval is full").
	WithRemedy("approve those in 'imgbuild nodes list', or switch them off and wait %d minutes", int(forgetAfter.Minutes()))

type storedWaiting = records.Stored[clusterstate.Waiting]

// waitingList keeps the Waiting records.
type waitingList struct {
	cluster        *view.View
	strangerWrites *rate.Limiter

	mutex sync.Mutex
	// unseen are the records that this replica has begun to create, until the watch brings them.
	unseen map[string]time.Time
}

func newWaitingList(cluster *view.View) *waitingList {
	return &waitingList{cluster: cluster, strangerWrites: rate.NewLimiter(strangerWritesPerSecond, maxWaiting), unseen: map[string]time.Time{}}
}

// note lists a machine, or brings its entry up to date.
func (l *waitingList) note(ctx context.Context, stored storedWaiting, claim admission.Claim, name, sentence string, hasCredential bool) error {
	now := time.Now().UTC().Truncate(time.Second)
	entry, due := nextEntry(stored.Record, claim, name, sentence, now)
	if !due {
		return nil
	}
	recordName := clusterstate.WaitingName(claim.DeviceID)
	if !stored.Exists() && !l.reserve(recordName, hasCredential) {
		return errListFull
	}
	if stored.Exists() && !hasCredential && !l.strangerWrites.Allow() {
		return nil
	}
	stored.Record = entry
	if _, err := records.Write(ctx, l.cluster.Client, recordName, clusterstate.KindWaiting, stored); !records.LostRace(err) {
		return err
	}
	return nil // Another replica has listed it, or an operator has approved it.
}

func nextEntry(last clusterstate.Waiting, claim admission.Claim, name, sentence string, now time.Time) (_ clusterstate.Waiting, due bool) {
	entry := clusterstate.Waiting{
		Version: clusterstate.Version, DeviceID: claim.DeviceID, Name: name, Hardware: claim.Hardware, Live: claim.Live,
		From: claim.From.String(), Reason: sentence, FirstSeen: last.FirstSeen, LastSeen: last.LastSeen, ApprovedAs: claim.ApprovedAs(),
		OtherFounding: claim.OtherFounding,
	}
	changed, age := clusterstate.Encode(entry) != clusterstate.Encode(last), now.Sub(last.LastSeen).Abs()
	entry.LastSeen = now
	if entry.FirstSeen.IsZero() {
		entry.FirstSeen = now
	}
	return entry, age >= seenInterval || changed && age >= changeInterval
}

func (l *waitingList) reserve(recordName string, hasCredential bool) bool {
	l.mutex.Lock()
	defer l.mutex.Unlock()
	listed := l.cluster.OfKind(clusterstate.KindWaiting)
	for _, configMap := range listed {
		delete(l.unseen, configMap.Name)
	}
	for name, began := range l.unseen {
		if name == recordName || time.Since(began) > decisionTimeout {
			delete(l.unseen, name)
		}
	}
	if count := len(listed) + len(l.unseen); count >= maxWaiting || count >= maxStrangers && !hasCredential {
		return false
	}
	l.unseen[recordName] = time.Now()
	return true
}

// keepTidy returns when ctx ends.
func (l *waitingList) keepTidy(ctx context.Context) {
	var loop *view.Loop
	loop = view.NewLoop("tidy up", func(ctx context.Context, key string) error {
		loop.AddAfter(key, tidyInterval)
		var entries []storedWaiting
		for _, configMap := range l.cluster.OfKind(clusterstate.KindWaiting) {
			if stored, err := records.Decode[clusterstate.Waiting](configMap); err == nil { // What cannot be read is not ours to delete.
				entries = append(entries, stored)
			}
		}
		var failure error
		for _, stored := range stale(entries, l.isAdmitted, time.Now()) {
			failure = errors.Join(failure, records.Delete(ctx, l.cluster.Client, clusterstate.WaitingName(stored.Record.DeviceID), stored.ResourceVersion))
		}
		return failure
	})
	loop.Add("the waiting machines")
	loop.Run(ctx, 1)
}

func (l *waitingList) isAdmitted(deviceID string) bool {
	machine, err := l.cluster.MachineOfDevice(deviceID)
	return err == nil && machine.Exists()
}

// stale returns the entries of machines that are in or gone, and the newest of those that
// racing replicas have listed past the cap.
func stale(entries []storedWaiting, isAdmitted func(deviceID string) bool, now time.Time) (found []storedWaiting) {
	slices.SortFunc(entries, func(a, b storedWaiting) int { return a.Record.FirstSeen.Compare(b.Record.FirstSeen) })
	kept := 0
	for _, stored := range entries {
		age, approved := now.Sub(stored.Record.LastSeen), stored.Record.ApprovedAs != ""
		if isAdmitted(stored.Record.DeviceID) || age > forgetApprovedAfter || !approved && (age > forgetAfter || kept >= maxWaiting) {
			found = append(found, stored)
		} else {
			kept++
		}
	}
	return found
}
