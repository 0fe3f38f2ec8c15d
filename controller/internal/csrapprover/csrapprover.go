// Package csrapprover decides every CSR of the two kubelet signers, in place of kubeadm's
// auto-approval. The controller manager still signs them.
package csrapprover

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"sync"
	"time"

	certificatesv1 "k8s.io/api/certificates/v1"
	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/client-go/tools/cache"

	"imgbuild/controller/internal/admission"
	"imgbuild/controller/internal/audit"
	"imgbuild/controller/internal/view"
	"imgbuild/internal/api/clusterstate"
)

const (
	workers = 8
	// A pending CSR is looked at when its Node changes, and denied after timeout, so that
	// the kubelet makes a new one.
	timeout = 5 * time.Minute

	byAddress     = "address"
	byRequester   = "requester"
	byFingerprint = "fingerprint"
)

type csr = certificatesv1.CertificateSigningRequest

// kinds has the signers whose CSRs are decided here.
var kinds = map[string]audit.Kind{
	certificatesv1.KubeAPIServerClientKubeletSignerName: audit.ClientCSR,
	certificatesv1.KubeletServingSignerName:             audit.ServingCSR,
}

type approver struct {
	cluster *view.View
	policy  func() admission.Policy
	trail   *audit.Log

	csrs cache.SharedIndexInformer
	loop *view.Loop
}

// Run returns when ctx ends. self is the name of this control plane.
func Run(ctx context.Context, cluster *view.View, policy func() admission.Policy, self string, trail *audit.Log) error {
	a := &approver{cluster: cluster, policy: policy, trail: trail}
	a.loop = view.NewLoop("decide a CSR", a.work)
	if err := a.watch(); err != nil {
		return err
	}
	trail.Gauge("pending_csrs", "CSRs of kubelets that are neither approved nor denied.", func() int {
		return len(slices.DeleteFunc(a.csrs.GetStore().List(), func(item any) bool { return !isOpen(item.(*csr)) }))
	})
	var parts sync.WaitGroup
	defer parts.Wait()
	parts.Go(func() { a.csrs.RunWithContext(ctx) })
	parts.Go(func() { a.adoptNodes(ctx, self) })
	if cache.WaitForCacheSync(ctx.Done(), a.csrs.HasSynced) {
		a.loop.Run(ctx, workers)
	}
	return ctx.Err()
}

func (a *approver) watch() error {
	a.csrs = view.NewInformer(a.cluster.Client.CSRs(), &csr{}, "", strip)
	err := errors.Join(a.csrs.AddIndexers(cache.Indexers{byFingerprint: fingerprintOf, byRequester: openRequesterOf}),
		a.cluster.Nodes.AddIndexers(cache.Indexers{byAddress: listedAddresses}))
	if err != nil {
		return err
	}
	view.OnChange(a.csrs, func(c *csr) { a.loop.Add(c.Name) })
	view.OnChange(a.cluster.Nodes, func(node *corev1.Node) {
		names, _ := a.csrs.GetIndexer().IndexKeys(byRequester, nodePrefix+node.Name) // It fails only on an unknown index.
		for _, name := range names {
			a.loop.Add(name)
		}
	})
	return nil
}

func (a *approver) work(ctx context.Context, name string) error {
	c := view.Get[*csr](a.csrs, name)
	switch {
	case c == nil:
		return nil
	case !isOpen(c):
		return a.noteCertificate(ctx, c)
	}
	kind := kinds[c.Spec.SignerName]
	began := time.Now()
	r, err := parse(c)
	var v verdict
	if err != nil {
		v = deny("malformed", "the request is not a kubelet's: %v", err)
	} else if v, err = a.decide(ctx, kind, r); err != nil {
		return err
	}
	if v.outcome == pending {
		if left := timeout - time.Since(c.CreationTimestamp.Time); left > 0 {
			a.loop.AddAfter(name, left)
			return nil
		}
		v.outcome = denied
	}
	if err := a.answer(ctx, c, r, v); apierrors.IsNotFound(err) {
		return nil
	} else if err != nil {
		return err
	}
	a.trail.Took(kind, began)
	a.trail.Record(audit.Event{
		Kind: kind, Outcome: string(v.outcome), Reason: v.reason, Changed: v.outcome == approved,
		Node: r.name, Requester: r.user, Object: name, Detail: v.sentence,
	})
	return nil
}

// answer writes a verdict to the version of the CSR that it was made for, so that of several
// replicas only one answers.
func (a *approver) answer(ctx context.Context, c *csr, r request, v verdict) (err error) {
	csrs := a.cluster.Client.CSRs()
	condition := certificatesv1.CertificateSigningRequestCondition{
		Type: certificatesv1.CertificateApproved, Status: corev1.ConditionTrue, Reason: v.reason, Message: "approved by imgbuild-controller",
	}
	if v.outcome == denied {
		condition.Type, condition.Message = certificatesv1.CertificateDenied, v.sentence
		// By this label a node's agent finds the sentence to show.
		if r.name != "" && kinds[c.Spec.SignerName] == audit.ClientCSR {
			patch := fmt.Appendf(nil, `{"metadata":{"resourceVersion":%q,"labels":{%q:%q}}}`, c.ResourceVersion, clusterstate.DeniedNodeLabel, r.name)
			if c, err = csrs.Patch(ctx, c.Name, types.MergePatchType, patch, metav1.PatchOptions{}); err != nil {
				return err
			}
		}
	}
	c = c.DeepCopy()
	c.Status.Conditions = append(c.Status.Conditions, condition)
	return csrs.GetClient().Put().Resource("certificatesigningrequests").Name(c.Name).SubResource("approval").Body(c).Do(ctx).Error()
}

// isOpen reports whether a CSR is a kubelet's and has no answer yet.
func isOpen(c *csr) bool {
	return kinds[c.Spec.SignerName] != "" && !slices.ContainsFunc(c.Status.Conditions, func(condition certificatesv1.CertificateSigningRequestCondition) bool {
		return condition.Type == certificatesv1.CertificateApproved || condition.Type == certificatesv1.CertificateDenied
	})
}

// strip keeps of a decided CSR, which stays for an hour, only who got which client certificate.
func strip(c *csr) {
	if !isOpen(c) {
		c.Labels, c.Annotations, c.Spec.Request, c.Spec.Groups, c.Spec.Usages = nil, nil, nil, nil, nil
		if kinds[c.Spec.SignerName] != audit.ClientCSR {
			c.Status.Certificate, c.Spec.Extra = nil, nil
		}
	}
}

func fingerprintOf(item any) ([]string, error) {
	if certificate := issued(item.(*csr)); certificate != nil {
		return []string{digest(certificate.Raw)}, nil
	}
	return nil, nil
}

func openRequesterOf(item any) ([]string, error) {
	if c := item.(*csr); isOpen(c) {
		return []string{c.Spec.Username}, nil
	}
	return nil, nil
}

func listedAddresses(item any) (keys []string, _ error) {
	for _, address := range addressesOf(item.(*corev1.Node)) {
		keys = append(keys, address.String())
	}
	return keys, nil
}
