package clusterstate

import (
	"encoding/json"
	"time"
)

const (
	// HistoryKey is in the Spec's Secret, so that both change at once and a restore takes both back.
	HistoryKey = "history.json"
	// These keep the history within the room that the largest Spec leaves in a Secret.
	maxPushes      = 100
	maxPushedItems = 4000
	// CommitsPerPush is how many of a checkout's commits a Push names.
	CommitsPerPush = 10
	// commitLength is how much of a commit's ID is kept.
	commitLength = 12
)

// Push is one 'cluster apply' or USB stick that changed the Spec.
type Push struct {
	// Time is later than that of every push before it, whatever the clocks say.
	Time time.Time `json:"time"`
	By   string    `json:"by"`
	// Commits are the latest of the checkout that it came from, newest first.
	Commits []string `json:"commits,omitempty"`
	// Items has a short digest of each change.
	Items []string `json:"items,omitempty"`
	// Everything replaces Items where those were too many to keep.
	Everything bool `json:"everything,omitempty"`
}

// History is the latest pushes, newest first. It is empty in a new cluster, and after a push by an earlier release.
type History []Push

// Newest returns the time of the last push, or zero.
func (h History) Newest() time.Time {
	if len(h) == 0 {
		return time.Time{}
	}
	return h[0].Time
}

// With adds a push. The oldest that fits then stands for all that are dropped.
func (h History) With(latest Push) History {
	pushes := append(History{latest}, h...)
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

// HistoryIn reads the data of the Spec's Secret.
func HistoryIn(data map[string][]byte) History {
	var pushes History
	if json.Unmarshal(data[HistoryKey], &pushes) != nil {
		return nil
	}
	return pushes
}

// ShortCommit returns a git commit's ID as a Push has it.
func ShortCommit(id string) string { return id[:min(len(id), commitLength)] }
