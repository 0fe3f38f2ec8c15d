package revocation

import (
	"bytes"
	"context"
	_ "embed"
	"errors"
	"slices"
	"sync"
	"text/template"
	"time"

	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/util/validation"

	"imgbuild/controller/internal/applier"
	"imgbuild/controller/internal/audit"
	"imgbuild/controller/internal/tokens"
	"imgbuild/controller/internal/view"
	"imgbuild/internal/api/clusterstate"
)

const (
	policyName = "imgbuild-revoked-nodes"
	// namesPerExpression keeps each within what CEL takes.
	namesPerExpression = 500
	// repairInterval is how soon a copy or a policy that somebody has deleted is back.
	repairInterval = time.Minute
)

var (
	//go:embed objects/policy.yaml.tmpl
	policyText     string
	policyTemplate = template.Must(template.New("policy").Parse(policyText))
	//go:embed objects/binding.yaml
	binding []byte
)

// Enforce keeps the copies in step and revoked nodes out, until ctx ends.
func (l *Ledger) Enforce(ctx context.Context, trail *audit.Log) {
	trail.Gauge("revoked_nodes", "Node names that are revoked.", func() int { return len(revokedNames(l.Current())) })
	nodes := view.NewLoop("shut out a revoked node", func(ctx context.Context, name string) error { return l.shutOut(ctx, name, trail) })
	// Each job has a key of its own, so that a full disk does not hold up the policy.
	jobs := map[string]func(context.Context) error{
		"this machine's copy": func(context.Context) error { return l.save() },
		"the API's copy":      l.share,
		"the policy":          l.applyPolicy,
	}
	var ledger *view.Loop
	ledger = view.NewLoop("keep the revocations", func(ctx context.Context, job string) error {
		ledger.AddAfter(job, repairInterval)
		return jobs[job](ctx)
	})
	changed := func() {
		for job := range jobs {
			ledger.Add(job)
		}
		for _, name := range revokedNames(l.Current()) {
			nodes.Add(name)
		}
	}
	view.OnChange(l.cluster.Records, func(record *corev1.ConfigMap) {
		if record.Name == clusterstate.RevocationsName {
			changed()
		}
	})
	view.OnChange(l.cluster.Nodes, func(node *corev1.Node) { nodes.Add(node.Name) })
	changed()

	var loops sync.WaitGroup
	loops.Go(func() { ledger.Run(ctx, len(jobs)) })
	loops.Go(func() { nodes.Run(ctx, 1) })
	loops.Wait()
}

// shutOut deletes the Node and the tokens of a name, if it is revoked. The record stays, for readmission.
func (l *Ledger) shutOut(ctx context.Context, name string, trail *audit.Log) error {
	if !l.Current().Holds(clusterstate.Subject{Node: name}) {
		return nil
	}
	client := l.cluster.Client
	if node := l.cluster.Node(name); node != nil {
		if err := client.Nodes().Delete(ctx, name, *metav1.NewPreconditionDeleteOptions(string(node.UID))); err == nil {
			trail.Record(audit.Event{Kind: audit.Guard, Outcome: "deleted", Reason: "revoked-node", Changed: true, Node: name})
		} else if !apierrors.IsNotFound(err) {
			return err
		}
	}
	machine, err := l.cluster.Machine(name)
	if machine.Record.Bootstrap.Expires.After(time.Now()) {
		err = tokens.Delete(ctx, client, machine.Record.Bootstrap.TokenID)
	}
	return errors.Join(err, tokens.Delete(ctx, client, machine.Record.NamedTokenID))
}

// applyPolicy has every API server deny the writes of revoked nodes, also one whose agent is down
// and so cannot deny them everything. Every write in the cluster pays for the policy, so there
// is none while nothing is revoked.
func (l *Ledger) applyPolicy(ctx context.Context) error {
	client := l.cluster.Client
	names := revokedNames(l.Current())
	if len(names) == 0 {
		for _, resource := range []string{"validatingadmissionpolicybindings", "validatingadmissionpolicies"} {
			err := client.REST().Delete().AbsPath("/apis/admissionregistration.k8s.io/v1", resource, policyName).Do(ctx).Error()
			if err != nil && !apierrors.IsNotFound(err) {
				return err
			}
		}
		return nil
	}
	policy, err := policyFor(names)
	if err == nil {
		err = applier.Object(ctx, client, policy)
	}
	if err != nil {
		return err
	}
	return applier.Object(ctx, client, binding)
}

func policyFor(names []string) ([]byte, error) {
	var text bytes.Buffer
	err := policyTemplate.Execute(&text, struct {
		Groups [][]string
		Reason string
	}{slices.Collect(slices.Chunk(names, namesPerExpression)), clusterstate.RevokedNodeReason})
	return text.Bytes(), err
}

// revokedNames leaves out what is no node name, and so could break out of an expression.
func revokedNames(ledger clusterstate.Revocations) (names []string) {
	for _, entry := range ledger.Entries {
		if !entry.Lifted && len(validation.IsDNS1123Subdomain(entry.Node)) == 0 {
			names = append(names, entry.Node)
		}
	}
	return names
}
