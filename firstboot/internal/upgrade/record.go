package upgrade

import (
	"errors"
	"io/fs"
	"path/filepath"
	"slices"
	"time"

	"imgbuild/internal/api/clusterstate"
	"imgbuild/internal/api/release"
	"imgbuild/internal/sys/fileio"
	"imgbuild/internal/sys/jsonfile"
	"imgbuild/internal/text/problem"
	"imgbuild/pkg/nodeconfig"
)

// RecordPath is in /var, so the release before reads what the one on trial has written.
const RecordPath = "/var/lib/imgbuild/upgrade.json"

const (
	recordVersion = 1
	maxRejections = 8
)

// record is what a node remembers of its releases.
type record struct {
	Version  int                      `json:"version"`
	Running  release.OS               `json:"running,omitzero"`
	Previous release.OS               `json:"previous,omitzero"`
	Trial    *trial                   `json:"trial,omitempty"`
	Rejected []clusterstate.Rejection `json:"rejected,omitempty"`
	// Fetched is a commit that is whole in the repository. ostree itself marks none that a delta brought.
	Fetched string `json:"fetched,omitempty"`
	// Cordoned says that the node has cordoned itself.
	Cordoned bool `json:"cordoned,omitempty"`
	// CleanupDue holds from a trial's end until the other OS's container images are gone.
	CleanupDue bool `json:"untidy,omitempty"`
}

// trial is a move that has yet to be judged. It is recorded before anything is deployed.
type trial struct {
	From release.OS `json:"from"`
	To   release.OS `json:"to"`
	// Order is the ID of the controller's, if there was one.
	Order    string `json:"order,omitempty"`
	Rollback bool   `json:"rollback,omitempty"`
	// BootID is the ID of the boot which made the deployment.
	BootID       string        `json:"bootID"`
	Before       Health        `json:"before"`
	ReadyTimeout time.Duration `json:"readyTimeout"`
	// Boots says that the counter is off: the machine works, and its cluster has yet to answer.
	Boots bool `json:"boots,omitempty"`
	// Failure is the verdict of the new release on itself, for the old one to act on.
	Failure string `json:"failure,omitempty"`
}

func loadRecord(root string) (record, error) {
	r := record{Version: recordVersion}
	err := jsonfile.Read(filepath.Join(root, RecordPath), &r)
	switch {
	case r.Version != recordVersion:
		return r, problem.Errorf("%s has format version %d and this release reads version %d", RecordPath, r.Version, recordVersion).
			WithRemedy("boot the release that wrote it")
	case err != nil && !errors.Is(err, fs.ErrNotExist):
		return r, problem.Errorf("%w", err).WithRemedy("move it away, and the node forgets only which releases it has had")
	}
	return r, nil
}

func (r record) save(root string) error {
	return fileio.KeepJSON(filepath.Join(root, RecordPath), r, 0o600)
}

func (r record) sequenceOf(commit string) int {
	known := []release.OS{r.Running, r.Previous}
	if r.Trial != nil {
		known = []release.OS{r.Trial.To, r.Trial.From}
	}
	if i := slices.IndexFunc(known, func(o release.OS) bool { return o.Commit == commit }); i >= 0 {
		return known[i].Sequence
	}
	return 0
}

func (r *record) forgive(commit string) {
	r.Rejected = slices.DeleteFunc(r.Rejected, func(old clusterstate.Rejection) bool { return old.Commit == commit })
}

func (r *record) reject(rejection clusterstate.Rejection) {
	r.forgive(rejection.Commit)
	r.Rejected = append(r.Rejected[max(0, len(r.Rejected)+1-maxRejections):], rejection)
}

// keep ends the trial in the new release's favour.
func (r *record) keep() {
	t := r.Trial
	r.Running, r.Previous, r.Trial, r.CleanupDue = t.To, t.From, nil, true
	if r.Fetched == t.To.Commit {
		r.Fetched = ""
	}
	r.forgive(t.To.Commit)
	if t.Rollback {
		r.Previous = release.OS{}
		r.reject(clusterstate.Rejection{Commit: t.From.Commit, Sequence: t.From.Sequence, Reason: "an operator asked for that", ByOperator: true})
	}
}

// PodImage returns the description that a control plane's static pods follow. During a trial they
// stay those of the release before, so that nothing touches the data while the node may yet go back.
func PodImage(root string, own nodeconfig.Image) nodeconfig.Image {
	if r, err := loadRecord(root); err == nil && r.Trial != nil {
		own.Kubernetes, own.EtcdTag = r.Trial.From.Kubernetes, r.Trial.From.Etcd
	}
	return own
}
