package controlplane

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"slices"
	"time"

	apierrors "k8s.io/apimachinery/pkg/api/errors"

	"imgbuild/firstboot/internal/controlplane/etcd"
	"imgbuild/firstboot/internal/controlplane/kubeadm"
	"imgbuild/internal/api/clusterspec"
	"imgbuild/internal/api/clusterstate"
	"imgbuild/internal/osimage/netconf"
	"imgbuild/internal/sys/fileio"
	"imgbuild/internal/text/problem"
)

const specSecret = "/api/v1/namespaces/" + clusterstate.Namespace + "/secrets/" + clusterstate.SpecSecret

// settings follows the Spec that is in the API.
type settings struct {
	*parts
	turn *turn

	// seen is the digest on the Secret that was last read, and offer that Secret's Spec until it is in force.
	seen  string
	offer *offer
	// lastFirstTry is when a machine that has never served last tried its settings.
	lastFirstTry time.Time
}

type offer struct {
	spec    spec
	encoded []byte
	// damage is why the Spec cannot be read.
	damage error
}

type secret struct {
	Metadata struct {
		Annotations map[string]string `json:"annotations"`
	} `json:"metadata"`
	Data map[string][]byte `json:"data"`
}

// refusal is why a Spec is not wholly in force. The control plane itself is well.
type refusal struct{ error }

// follow brings a serving control plane in step with the Spec in the API.
func (s *settings) follow(ctx context.Context, members []etcd.Member) error {
	if err := s.readOffer(ctx); err != nil {
		return fmt.Errorf("cannot read the cluster's settings: %w", err)
	}
	err := s.takeOffer(ctx, members)
	if err == nil {
		err = s.retune(ctx, members)
	}
	refused, isRefusal := errors.AsType[refusal](err)
	if err != nil && !isRefusal {
		return err
	}
	if err := s.turn.end(ctx); err != nil {
		return err
	}
	var why string
	if isRefusal {
		why = refused.Error()
	}
	s.setSpecResult(s.seen, why)
	s.report.Notice("cluster settings", refused.error)
	return nil
}

// readOffer fetches the Secret only when its metadata shows a change.
func (s *settings) readOffer(ctx context.Context) error {
	digest, err := s.api.Annotation(ctx, specSecret, clusterstate.SpecDigestAnnotation)
	if apierrors.IsNotFound(err) { // The controller has yet to make it from this machine's own.
		s.seen, s.offer = s.spec.digest, nil
		return nil
	}
	if err != nil || digest == s.seen {
		return err
	}
	stored, found, err := s.fetchSpec(ctx)
	if !found {
		return err
	}
	next := offer{encoded: stored.Data[clusterstate.SpecKey]}
	whole, damage := clusterspec.Decode(next.encoded)
	if damage == nil {
		next.spec, damage = newSpec(whole)
	}
	next.damage = damage
	s.seen, s.offer = stored.Metadata.Annotations[clusterstate.SpecDigestAnnotation], &next
	return nil
}

func (s *settings) fetchSpec(ctx context.Context) (stored secret, found bool, err error) {
	err = s.api.Get(ctx, specSecret, &stored)
	if apierrors.IsNotFound(err) {
		return stored, false, nil
	}
	return stored, err == nil, err
}

func (s *settings) replaceSpec(ctx context.Context, stored secret, whole clusterspec.Spec) error {
	encoded, err := clusterstate.RewriteSpec(stored.Data[clusterstate.SpecKey], whole)
	if err != nil {
		return err
	}
	change := secret{Data: map[string][]byte{clusterstate.SpecKey: encoded}}
	change.Metadata.Annotations = map[string]string{clusterstate.SpecDigestAnnotation: whole.Digest()}
	patch, err := json.Marshal(change)
	if err != nil {
		return err
	}
	return s.api.Patch(ctx, specSecret, patch)
}

// takeOffer stores the new Spec. A refusal is checked again at each step, since a change of
// the members or the network may end it.
func (s *settings) takeOffer(ctx context.Context, members []etcd.Member) error {
	next := s.offer
	switch {
	case next == nil:
		return nil
	case next.damage != nil:
		return refusal{next.damage}
	}
	row, err := s.checkOffer(next.spec, members)
	if err == nil {
		err = s.place.prepareMove(ctx, next.spec)
	}
	if err != nil {
		return refusal{err}
	}
	if current, _ := s.place.rowIn(s.spec); row.Address.Addr() != current.Address.Addr() || next.spec.Cluster != s.spec.Cluster {
		if err := s.turn.take(ctx, members); err != nil {
			return err
		}
		// The new address has to be free before the old one is given up.
		if virtual, _ := next.spec.VirtualIP(); row.Address.IsValid() && row.Address.Addr() != virtual {
			if err := s.addresses.Hold(ctx, row.Address, s.spec.pods); err != nil {
				return refusal{err}
			}
		}
	}
	if _, err := fileio.Keep(s.path(clusterspec.CurrentPath), next.encoded, 0o600); err != nil {
		return err
	}
	s.update(func() { s.spec = next.spec })
	s.offer = nil
	return errAgain
}

// checkOffer returns this machine's row in next, unless next would break the control planes.
func (s *settings) checkOffer(next spec, members []etcd.Member) (clusterspec.Row, error) {
	fixed := next.Cluster
	fixed.Endpoint = s.spec.Cluster.Endpoint
	if fixed != s.spec.Cluster || next.port != s.spec.port {
		return clusterspec.Row{}, problem.New("the cluster's name, port, ranges and domain cannot change", "put them back in cluster.toml")
	}
	for _, member := range members {
		if name := s.spec.nameOf(member); len(members) > 1 && !member.Learner && !slices.Contains(next.names(), name) {
			return clusterspec.Row{}, problem.Errorf("%s is a member of etcd and no control plane in the inventory", name).
				WithRemedy("list it again, or run 'imgbuild cluster remove-member %s'", name)
		}
	}
	virtual, ours := next.VirtualIP()
	if file := netconf.FileWithAddress(s.root, virtual); ours && next.several() && file != "" {
		return clusterspec.Row{}, problem.Errorf("the endpoint %s is to move between control planes, and is the fixed address of %s", virtual, s.name).
			WithRemedy("put the address of its row into %s, and reboot it", file)
	}
	return s.place.rowIn(next)
}

// retune tries the Spec's Tuning, unless it is in force or has failed before.
func (s *settings) retune(ctx context.Context, members []etcd.Member) error {
	wanted := kubeadm.TuningOf(s.spec.Spec)
	switch wanted.Digest() {
	case s.record.Good.Digest():
		if s.record.Rejected == (rejection{}) {
			return nil
		}
		return s.save(func(r *record) { r.Rejected = rejection{} })
	case s.record.Rejected.Digest:
		return refusal{s.record.Rejected.err()}
	}
	if err := s.machine.MakeMounts(wanted); err != nil {
		return refusal{err}
	}
	if err := s.turn.take(ctx, members); err != nil {
		return err
	}
	return trial{s.parts}.run(ctx, wanted, len(members))
}

// correctRestored lists the control planes of today in the snapshot's Spec, which may be
// from when there were fewer or others.
func (s *settings) correctRestored(ctx context.Context) error {
	stored, found, err := s.fetchSpec(ctx)
	if err != nil || !found {
		return err
	}
	// One that cannot be read is reported when it is followed, and the next apply replaces it.
	if old, err := clusterspec.Decode(stored.Data[clusterstate.SpecKey]); err == nil {
		if corrected := withControlPlanesOf(s.spec, old); corrected.Digest() != old.Digest() {
			return s.replaceSpec(ctx, stored, corrected)
		}
	}
	return nil
}
