package controlplane

import (
	"cmp"
	"encoding/json"
	"errors"
	"io/fs"
	"os"
	"path/filepath"

	"imgbuild/firstboot/internal/controlplane/etcd"
	"imgbuild/firstboot/internal/controlplane/kubeadm"
	"imgbuild/firstboot/internal/host/nodefile"
	"imgbuild/internal/text/problem"
)

const (
	recordPath    = "/var/lib/imgbuild/member.json"
	recordVersion = 1
)

// step is where a control plane stands.
type step string

const (
	// stepWaiting has no data, and looks for a cluster to join or the right to found one.
	stepWaiting  step = "waiting"
	stepFounding step = "founding"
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
	// Restored and Follows are those of founding.Machine.
	Restored int64  `json:"restored,omitempty"`
	Follows  string `json:"follows,omitempty"`
	// Foundings are those that etcd's data names, as of the last time that the API server came up.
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

func loadRecord(path string, data etcd.Data) (record, error) {
	r := record{Version: recordVersion, Step: stepWaiting}
	text, err := os.ReadFile(path)
	if err == nil {
		err = json.Unmarshal(text, &r)
	}
	switch {
	case err != nil && !errors.Is(err, fs.ErrNotExist):
		return r, problem.Errorf("%s is damaged (%w)", path, err).WithRemedy("move it away, and the control plane carries on with its etcd data")
	case r.Version != recordVersion:
		return r, problem.Errorf("%s has format version %d and this release reads version %d", path, r.Version, recordVersion).
			WithRemedy("boot the release that wrote it")
	case r.Step == stepWaiting && data.Exists(): // the record was moved away
		r.Step, r.HeldData, r.Follows = stepMember, true, ""
	}
	return r, nil
}

func (r record) store(path string) error {
	text, err := json.MarshalIndent(r, "", "  ")
	if err == nil {
		_, err = nodefile.Keep(path, append(text, '\n'), 0o600)
	}
	return err
}

// begin forgets all about the etcd member that the machine was.
func (r *record) begin(next step) {
	*r = record{Version: recordVersion, Step: next, HeldData: true, Restored: r.Restored, Good: r.Good, Rejected: r.Rejected}
}

// save makes a change durable before anything acts on it.
func (s *supervisor) save(change func(*record)) error {
	next := s.record
	change(&next)
	if err := next.store(recordPath); err != nil {
		return err
	}
	s.update(func() { s.record = next })
	return nil
}

// moveOn is save for a change that ends the step.
func (s *supervisor) moveOn(change func(*record)) error {
	return cmp.Or(s.save(change), errAgain)
}

// CheckRemoved fails unless the machine under root is one that Rejoin is for.
func CheckRemoved(root string) error {
	r, err := loadRecord(filepath.Join(root, recordPath), dataUnder(root))
	if err == nil && r.Step != stepRemoved {
		return problem.New("this machine is not a control plane that was removed from its cluster", "see 'imgbuild-firstboot status'")
	}
	return err
}

// Rejoin has a removed control plane set its data aside and join as a new member. The agent
// must not be running.
func Rejoin(root string) error {
	path, data := filepath.Join(root, recordPath), dataUnder(root)
	r, err := loadRecord(path, data)
	if err := cmp.Or(err, CheckRemoved(root)); err != nil {
		return err
	}
	if err := data.SetAside(); err != nil {
		return err
	}
	r.begin(stepWaiting)
	return r.store(path)
}

func dataUnder(root string) etcd.Data { return etcd.Data(filepath.Join(root, string(etcd.DataDir))) }
