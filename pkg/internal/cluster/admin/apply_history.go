package admin

import (
	"crypto/sha256"
	"encoding/hex"
	"encoding/json"
	"os"
	"os/user"
	"slices"
	"time"
)

const (
	// historyKey is in the Spec's Secret, so that both change at once and a restore takes both back.
	historyKey = "history.json"

	// These keep the history within the room that the largest Spec leaves in a Secret.
	maxPushes      = 100
	maxPushedItems = 4000
	commitsPerPush = 10
	// commitLength is how much of a commit's ID is kept.
	commitLength = 12
)

// push is one 'cluster apply' that changed the Spec.
type push struct {
	// Time is later than that of every push before it, whatever the clocks say.
	Time time.Time `json:"time"`
	By   string    `json:"by"`
	// Commits are the latest of the checkout that it came from, newest first.
	Commits []string `json:"commits,omitempty"`
	// Items has the itemID of each change.
	Items []string `json:"items,omitempty"`
	// Everything replaces Items where those were too many to keep.
	Everything bool `json:"everything,omitempty"`
}

// history is the latest pushes, newest first. It is empty in a new cluster, and after a push by an earlier release.
type history []push

func (s storedSpec) history() history {
	var pushes history
	if s.secret == nil || json.Unmarshal(s.secret.Data[historyKey], &pushes) != nil {
		return nil
	}
	return pushes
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

func shortCommit(id string) string { return id[:min(len(id), commitLength)] }

// newest returns the time of the last push, or zero.
func (h history) newest() time.Time {
	if len(h) == 0 {
		return time.Time{}
	}
	return h[0].Time
}

// lastToChange returns the newest push that has changed the same item.
func (h history) lastToChange(change Change) (push, bool) {
	id := itemID(change)
	for _, p := range h {
		if p.Everything || slices.Contains(p.Items, id) {
			return p, true
		}
	}
	return push{}, false
}

// with adds a push. The oldest that fits then stands for all that are dropped.
func (h history) with(latest push) history {
	pushes := append(history{latest}, h...)
	items := 0
	for i, p := range pushes {
		items += len(p.Items)
		if items > maxPushedItems || i == maxPushes {
			pushes[i].Items, pushes[i].Everything = nil, true
			return pushes[:i+1]
		}
	}
	return pushes
}

// newPush describes a push that is made now, and is ordered after the given time.
func newPush(after time.Time, commits []string, changes []Change) push {
	p := push{Time: time.Now().UTC(), By: operatorName()}
	if !p.Time.After(after) {
		p.Time = after.Add(time.Millisecond)
	}
	for _, commit := range commits {
		p.Commits = append(p.Commits, shortCommit(commit))
	}
	for _, change := range changes {
		p.Items = append(p.Items, itemID(change))
	}
	return p
}

// operatorName tells colleagues whom to ask. It authenticates nobody.
func operatorName() string {
	name := "somebody"
	if current, err := user.Current(); err == nil {
		name = current.Username
	}
	if host, err := os.Hostname(); err == nil {
		name += "@" + host
	}
	return name
}
