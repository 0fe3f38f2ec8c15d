package csrapprover

import (
	"context"
	"net/netip"
	"slices"
	"strings"

	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	bootstrapapi "k8s.io/cluster-bootstrap/token/api"

	"imgbuild/controller/internal/admission"
	"imgbuild/controller/internal/audit"
	"imgbuild/controller/internal/tokens"
	"imgbuild/controller/internal/view"
	"imgbuild/internal/api/clusterstate"
	"imgbuild/internal/kube/records"
)

type storedMachine = records.Stored[clusterstate.Machine]

// decide gathers what the rules need, and stores the record that they ask for. A denial is
// final, so the record comes from the API: another replica may have written it a moment ago.
func (a *approver) decide(ctx context.Context, kind audit.Kind, r request) (v verdict, err error) {
	stored, err := records.Get[clusterstate.Machine](ctx, a.cluster.Client, clusterstate.MachineName(r.name))
	if err != nil {
		return v, err
	}
	record := a.withRecentCertificate(stored.Record, r.fingerprint)
	node := a.cluster.Node(r.name)
	holder := admission.NewHolder(record, node)
	if kind == audit.ServingCSR {
		v = decideServing(a.policy(), r, holder, node, a.listing)
	} else {
		token, err := a.tokenOf(ctx, r.requester)
		if err != nil {
			return v, err
		}
		v = decideClient(a.policy(), r, holder, token)
	}
	if v.record != nil {
		err = a.store(ctx, stored, *v.record)
	}
	return v, err
}

func (a *approver) store(ctx context.Context, stored storedMachine, record clusterstate.Machine) (err error) {
	if clusterstate.Encode(record) != clusterstate.Encode(stored.Record) {
		stored.Record = record
		_, err = records.Write(ctx, a.cluster.Client, clusterstate.MachineName(record.Name), clusterstate.KindMachine, stored)
	}
	return err
}

// tokenOf returns the operator's credential that a requester is, or nil.
func (a *approver) tokenOf(ctx context.Context, r requester) (*admission.Token, error) {
	if !slices.Contains(r.groups, tokens.JoinGroup) {
		return nil, nil
	}
	if id, isToken := strings.CutPrefix(r.user, bootstrapapi.BootstrapUserPrefix); isToken {
		return tokens.Find(ctx, a.cluster.Client, id)
	}
	return &admission.Token{}, nil // a bootstrap kubeconfig with a client certificate
}

func (a *approver) listing(address netip.Addr) (found []neighbour) {
	items, _ := a.cluster.Nodes.GetIndexer().ByIndex(byAddress, address.String()) // It fails only on an unknown index.
	for _, item := range items {
		node := item.(*corev1.Node)
		stored, _ := a.cluster.Machine(node.Name) // With a damaged record, its status still counts.
		found = append(found, neighbour{node, admission.NewHolder(stored.Record, node)})
	}
	return found
}

// noteCertificate keeps in an inherited record which certificates are its holder's.
func (a *approver) noteCertificate(ctx context.Context, c *csr) error {
	certificate := issued(c)
	if certificate == nil {
		return nil
	}
	name := strings.TrimPrefix(certificate.Subject.CommonName, nodePrefix)
	// A record that the watch shows with this key and as not inherited needs no second look.
	stored, err := a.cluster.Machine(name)
	if err != nil || !admission.IsName(name) || !stored.Record.Inherited && stored.Record.Bootstrap.KeyDigest == digest(certificate.RawSubjectPublicKeyInfo) {
		return err
	}
	if stored, err = records.Get[clusterstate.Machine](ctx, a.cluster.Client, clusterstate.MachineName(name)); err != nil {
		return err
	}
	return a.store(ctx, stored, withCertificate(stored.Record, requesterOf(c), certificate))
}

// withRecentCertificate is for a kubelet that uses its certificate before noteCertificate has
// run. One watch brings both kinds of CSR in order, so it has brought that certificate.
func (a *approver) withRecentCertificate(record clusterstate.Machine, fingerprint string) clusterstate.Machine {
	items, _ := a.csrs.GetIndexer().ByIndex(byFingerprint, fingerprint) // It fails only on an unknown index.
	for _, item := range items {
		record = withCertificate(record, requesterOf(item.(*csr)), issued(item.(*csr)))
	}
	return record
}

// adoptNodes gives a record to each worker that has a Node and no record: it joined before there was
// a controller, or after the snapshot that the cluster was restored from.
func (a *approver) adoptNodes(ctx context.Context, self string) {
	loop := view.NewLoop("adopt a node", func(ctx context.Context, name string) error {
		stored, err := a.cluster.Machine(name)
		policy, holder := a.policy(), admission.NewHolder(stored.Record, a.cluster.Node(name))
		if err != nil || stored.Exists() || !holder.HasNode {
			return err
		}
		if name == self || !admission.IsName(name) || policy.IsControlPlane(name, holder) || isShutOut(policy, name, holder) {
			return nil
		}
		// The watch may still show a Node that was deleted with its record.
		if _, err := a.cluster.Client.Nodes().Get(ctx, name, metav1.GetOptions{}); apierrors.IsNotFound(err) {
			return nil
		} else if err != nil {
			return err
		}
		if err := a.store(ctx, stored, adopted(policy, name)); err != nil {
			return err
		}
		a.trail.Record(audit.Event{Kind: audit.Guard, Outcome: "adopted", Reason: "node-without-record", Changed: true, Node: name})
		return nil
	})
	view.OnChange(a.cluster.Nodes, func(node *corev1.Node) { loop.Add(node.Name) })
	loop.Run(ctx, 1)
}
