package controlplane

import (
	"errors"
	"io/fs"
	"strings"

	"imgbuild/firstboot/internal/controlplane/etcd"
	"imgbuild/firstboot/internal/controlplane/kubeadm"
	"imgbuild/internal/sys/fileio"
	"imgbuild/internal/sys/jsonfile"
	"imgbuild/internal/text/problem"
)

const (
	recordPath    = "/var/lib/imgbuild/member.json"
	recordVersion = 1
)

// step is where a control plane stands.
type step string

const (
	// stepWaiting has no data, and looks for a cluster to join or the right to start one.
	stepWaiting       step = "waiting"
	stepBootstrapping step = "founding"
	// stepJoining has been added to etcd as a learner.
	stepJoining step = "joining"
	stepMember  step = "member"
	// stepStopped waits for the order to restore.
	stepStopped   step = "stopped"
	stepRestoring step = "restoring"
	// stepRestored has the snapshot's data, and has yet to serve it.
	stepRestored step = "restored"
	stepRemoved  step = "removed"
)

func (s step) hasData() bool { return s == stepMember || s == stepRestored }

// record is what a control plane remembers from one boot to the next.
type record struct {
	Version int  `json:"version"`
	Step    step `json:"step"`
	// HeldData is stored before etcd first starts, and never cleared.
	HeldData bool              `json:"heldData"`
	Etcd     kubeadm.EtcdStart `json:"etcd,omitzero"`
	Cluster  etcd.ID           `json:"cluster,omitempty"`
	Member   etcd.ID           `json:"member,omitempty"`
	// Restored and Follows are those of bootstrap.Machine.
	Restored int64  `json:"restored,omitempty"`
	Follows  string `json:"follows,omitempty"`
	// Foundings are the foundings that etcd's data names, as of the last time that the API server came up.
	Foundings []string `json:"foundings,omitempty"`
	// Replaced are the Foundings of the data that a restore is replacing.
	Replaced []string `json:"replaced,omitempty"`
	// Good is the last Tuning that came up. Every boot starts with it.
	Good *kubeadm.Tuning `json:"good,omitempty"`
	// Rejected is the Tuning that did not, which is not tried again.
	Rejected rejection `json:"rejected,omitzero"`
}

type rejection struct {
	Digest  string `json:"digest"`
	Problem string `json:"problem"`
}

const settingsRemedy = "correct cluster.toml, and run 'imgbuild cluster apply'"

func (r rejection) err() error {
	return problem.New(strings.TrimSuffix(r.Problem, ": "+settingsRemedy), settingsRemedy)
}

func loadRecord(path string, data etcd.Data) (record, error) {
	r := record{Version: recordVersion, Step: stepWaiting}
	err := jsonfile.Read(path, &r)
	switch {
	case err != nil && !errors.Is(err, fs.ErrNotExist):
		return r, problem.Errorf("%w", err).WithRemedy("move it away, and the control plane carries on with its etcd data")
	case r.Version != recordVersion:
		return r, problem.Errorf("%s has format version %d and this release reads version %d", path, r.Version, recordVersion).
			WithRemedy("boot the release that wrote it")
	case r.Step == stepWaiting && data.Exists(): // the record was moved away
		r.Step, r.HeldData, r.Follows = stepMember, true, ""
	}
	return r, nil
}

func (r record) store(path string) error {
	return fileio.KeepJSON(path, r, 0o600)
}

// begin forgets all about the etcd member that the machine was.
func (r *record) begin(next step) {
	*r = record{Version: recordVersion, Step: next, HeldData: true, Restored: r.Restored, Good: r.Good, Rejected: r.Rejected}
}
