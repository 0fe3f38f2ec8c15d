package clusterstate

import (
	"slices"
	"time"

	"imgbuild/internal/api/release"
	"imgbuild/pkg/nodeconfig"
)

// RolloutName names the ConfigMap of the Rollout. A cluster has one at a time.
const RolloutName = "upgrade"

// MaxRolloutNodes keeps a Rollout within the size of a ConfigMap.
const MaxRolloutNodes = 5000

// What is on a Node for upgrades.
const (
	// ReleaseAnnotation holds the agent's NodeRelease.
	ReleaseAnnotation = "imgbuild/release"
	// OrderAnnotation holds the controller's Order while it is the node's turn.
	OrderAnnotation = "imgbuild/upgrade-order"
	// CordonAnnotation says that it was the controller that cordoned the node.
	CordonAnnotation = "imgbuild/upgrade-cordon"
)

// NodeRelease is what a node says of its OS. A node that lies holds up a rollout, and gains nothing.
type NodeRelease struct {
	Version int        `json:"version"`
	Running release.OS `json:"running,omitzero"`
	// Previous is still on its disk.
	Previous release.OS `json:"previous,omitzero"`
	// Keys are the IDs of those that it takes releases from.
	Keys []string `json:"keys,omitempty"`
	// NeedsKeys says that it is a control plane whose OS must manage keys.
	NeedsKeys bool `json:"needsKeys,omitempty"`
	// Fixed says why it cannot be upgraded at all.
	Fixed string `json:"fixed,omitempty"`
	// Order is the ID of the one that Phase and Problem answer, if any.
	Order    string      `json:"order,omitempty"`
	Phase    Phase       `json:"phase,omitempty"`
	Problem  string      `json:"problem,omitempty"`
	Rejected []Rejection `json:"rejected,omitempty"`
}

// LastRejection returns the release that the node has last gone back from, unless it is past that by now.
func (r NodeRelease) LastRejection() (Rejection, bool) {
	if count := len(r.Rejected); count > 0 && r.Rejected[count-1].Sequence > r.Running.Sequence {
		return r.Rejected[count-1], true
	}
	return Rejection{}, false
}

// Phase is what a node is doing about a release. Empty means nothing.
type Phase string

// The phases.
const (
	PhaseDownloading Phase = "downloading"
	PhaseDownloaded  Phase = "downloaded"
	PhaseDeploying   Phase = "deploying"
	// PhaseOnTrial lasts from the deployment until the node has proven itself or gone back.
	PhaseOnTrial Phase = "on-trial"
	// PhaseMigrating is a control plane's, until its static pods are those of its OS.
	PhaseMigrating Phase = "migrating"
	PhaseFailed    Phase = "failed"
)

// Rejection is a commit that a node has gone back from.
type Rejection struct {
	Commit   string `json:"commit"`
	Sequence int    `json:"sequence,omitempty"`
	Reason   string `json:"reason"`
	// Order is the ID of the one that had brought it.
	Order string `json:"order,omitempty"`
	// ByOperator says that it had worked. An order may bring it again, and a stick may not.
	ByOperator bool `json:"byOperator,omitempty"`
}

func (r Rejection) String() string {
	return Target{r.Sequence, r.Commit}.String() + " was rolled back, as " + r.Reason
}

// RejectionOf finds a commit among rejections.
func RejectionOf(commit string, rejected []Rejection) (Rejection, bool) {
	if i := slices.IndexFunc(rejected, func(r Rejection) bool { return r.Commit == commit }); i >= 0 {
		return rejected[i], true
	}
	return Rejection{}, false
}

// Order tells a node what to do. It is no proof: the node checks the release for itself.
type Order struct {
	Version int `json:"version"`
	Orders
	Target
	// Install is set once the node has been drained. Until then it only downloads.
	Install bool `json:"install,omitempty"`
}

// Orders is what all orders of a Rollout share.
type Orders struct {
	ID string `json:"id"`
	// Rollback goes to a commit that is on the node's disk. Otherwise the repository is at URL.
	Rollback bool           `json:"rollback,omitempty"`
	URL      release.Source `json:"url,omitempty"`
	// Retry takes a commit that the node has gone back from.
	Retry bool `json:"retry,omitempty"`
	// ReadyTimeout is how long a new release may take to be Ready.
	ReadyTimeout time.Duration `json:"readyTimeout"`
}

// Target is an OS to move to.
type Target struct {
	Sequence int    `json:"sequence,omitempty"`
	Commit   string `json:"commit"`
}

func (t Target) String() string { return release.OS{Commit: t.Commit, Sequence: t.Sequence}.String() }

// Rollout moves nodes to a release, or back from one. The command line writes it, and the
// controllers carry it out.
type Rollout struct {
	Version int `json:"version"`
	Orders
	// Release is the release that it goes to, or leaves.
	Release int      `json:"release"`
	Targets []Target `json:"targets"`
	// Wave is how many workers move at one time, and MaxFailures how many failed ones halt it.
	Wave        int `json:"wave"`
	MaxFailures int `json:"maxFailures"`
	// Timeout bounds a node's drain, its reboot, and a download that is stuck.
	Timeout time.Duration `json:"timeout"`
	// Halted says why no further node starts.
	Halted string `json:"halted,omitempty"`
	// Waits says what keeps the next node from starting.
	Waits string `json:"waits,omitempty"`
	// Nodes are in the order of their turns.
	Nodes []Turn `json:"nodes"`
}

// Turn is one node's part in a Rollout.
type Turn struct {
	Name string          `json:"name"`
	Role nodeconfig.Role `json:"role"`
	// Target is an index of Rollout.Targets.
	Target int  `json:"target,omitempty"`
	Step   Step `json:"step,omitempty"`
	// Wave counts from 1, and is set when the node starts.
	Wave int `json:"wave,omitempty"`
	// Canary says that it was the first to try its target.
	Canary bool      `json:"canary,omitempty"`
	Since  time.Time `json:"since,omitzero"`
	// Note says what it waits for, or why it has failed.
	Note string `json:"note,omitempty"`
}

// Step is how far a Turn is.
type Step string

// The steps.
const (
	StepPending  Step = ""
	StepDownload Step = "downloading"
	StepDrain    Step = "draining"
	// StepReboot lasts until the node has proven itself on its target.
	StepReboot Step = "rebooting"
	StepDone   Step = "done"
	StepFailed Step = "failed"
	// StepGone is the step of a Node that was deleted.
	StepGone Step = "gone"
)

// Moving holds between a turn's start and its end.
func (s Step) Moving() bool { return s == StepDownload || s == StepDrain || s == StepReboot }

// Count returns how many nodes are at any of those steps.
func (r Rollout) Count(steps ...Step) (count int) {
	for _, turn := range r.Nodes {
		if slices.Contains(steps, turn.Step) {
			count++
		}
	}
	return count
}

// Moving returns how many nodes are in the middle of their turns.
func (r Rollout) Moving() int { return r.Count(StepDownload, StepDrain, StepReboot) }
