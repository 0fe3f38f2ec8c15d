package admin

import (
	"crypto/sha256"
	"encoding/hex"
	"os"
	"os/user"
	"slices"
	"time"

	"imgbuild/internal/api/clusterstate"
)

func (s storedSpec) history() clusterstate.History {
	if s.secret == nil {
		return nil
	}
	return clusterstate.HistoryIn(s.secret.Data)
}

// unrecorded returns when the Spec got the values that no push in its history accounts for. They are from the
// control-plane image, or from a push by an earlier release.
func (s storedSpec) unrecorded() time.Time {
	written := s.secret.CreationTimestamp.Time
	if len(s.history()) > 0 {
		return written
	}
	for _, fields := range s.secret.ManagedFields {
		if fields.Time != nil && fields.Time.After(written) {
			written = fields.Time.Time
		}
	}
	return written
}

func itemID(change Change) string {
	sum := sha256.Sum256([]byte(change.item))
	return hex.EncodeToString(sum[:6])
}

// lastToChange returns the newest push that has changed the same item.
func lastToChange(h clusterstate.History, change Change) (clusterstate.Push, bool) {
	id := itemID(change)
	for _, p := range h {
		if p.Everything || slices.Contains(p.Items, id) {
			return p, true
		}
	}
	return clusterstate.Push{}, false
}

// newPush describes a push that is made now, and is ordered after the given time.
func newPush(after time.Time, commits []string, changes []Change) clusterstate.Push {
	p := clusterstate.Push{Time: time.Now().UTC(), By: OperatorName()}
	if !p.Time.After(after) {
		p.Time = after.Add(time.Millisecond)
	}
	for _, commit := range commits {
		p.Commits = append(p.Commits, clusterstate.ShortCommit(commit))
	}
	for _, change := range changes {
		p.Items = append(p.Items, itemID(change))
	}
	return p
}

// OperatorName tells colleagues whom to ask. It authenticates nobody.
func OperatorName() string {
	name := "somebody"
	if current, err := user.Current(); err == nil {
		name = current.Username
	}
	if host, err := os.Hostname(); err == nil {
		name += "@" + host
	}
	return name
}
