package admin

import (
	"bytes"
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"maps"
	"slices"
	"time"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"imgbuild/internal/api/clusterspec"
	"imgbuild/internal/api/clusterstate"
	"imgbuild/internal/api/memberapi"
	"imgbuild/internal/kube/kubeclient"
)

// Await returns once the controller, and each control plane and node that runs, have dealt with
// the plan. It returns a sentence for each thing that they could not do.
func (a Applier) Await(ctx context.Context, plan *Plan, timeout time.Duration) (problems []string, err error) {
	running := filterControlPlanes(plan.controlPlanes, func(c ControlPlane) bool { return c.Serving && c.Phase == memberapi.Member })
	for _, other := range plan.controlPlanes {
		if !other.Serving {
			a.say("Not waiting for %s, which catches up when it runs: %s", other.Name, other.Summary())
		}
	}
	var nodes nodeProgress
	err = a.await(ctx, timeout, func(ctx context.Context) (string, error) {
		problems = nil
		var behind []string
		for _, member := range a.askAgain(ctx, running) {
			if !member.Serving || member.SpecDigest != plan.Digest {
				behind = append(behind, member.Name)
			} else if member.SpecProblem != "" {
				problems = append(problems, member.Name+": "+member.SpecProblem)
			}
		}
		applied, answers, err := a.readApplied(ctx, plan.Digest)
		if applied.SpecDigest == plan.Digest {
			problems = append(problems, plainAll(applied.Problems)...)
		}
		switch {
		case err != nil:
			return "", err
		case len(behind) > 0:
			return list(behind) + " to take up the settings", nil
		case !answers:
			return "the API server to answer", nil
		case applied.SpecDigest != plan.Digest:
			return "the controller to apply the manifests", nil
		}
		var pending string
		nodes, pending = a.observeNodes(ctx, plan)
		return pending, nil
	})
	problems = append(problems, nodes.problems...)
	if len(nodes.setups.refused) > 0 && len(nodes.setups.behind) > 0 {
		a.say("Held back from %s, until no node has rolled its settings back. Only the removal of an SSH key does not wait.", some(nodes.setups.behind))
	}
	confirmed := slices.DeleteFunc(nodes.setups.current, func(name string) bool { return slices.Contains(nodes.silent, name) })
	if len(confirmed) > 0 && plan.changesSetups() {
		a.say("The node settings are in force on %s.", some(confirmed))
	}
	if len(nodes.silent) > 0 {
		a.say("Not confirmed by %s: a node that is down, still joining or on an earlier release catches up by itself.", some(nodes.silent))
	}
	if err != nil && !errors.Is(err, errOvertaken) {
		err = fmt.Errorf("%w: the cluster has the settings and goes on with them; see 'imgbuild cluster status'", err)
	}
	return problems, err
}

// readApplied takes silence for an API server that restarts with its new arguments.
func (a Applier) readApplied(ctx context.Context, digest string) (applied clusterstate.Applied, answers bool, err error) {
	ctx, cancel := context.WithTimeout(ctx, quickTimeout)
	defer cancel()
	if stored, err := a.readSpec(ctx); err == nil && stored.usable() == nil && stored.Digest() != digest {
		return applied, true, errOvertaken
	}
	applied, failure := getRecord[clusterstate.Applied](ctx, a.Fleet, clusterstate.AppliedName)
	return applied, failure == nil, nil
}

// settingsReport returns what a node has reported since it booted.
func settingsReport(node corev1.Node) (report clusterstate.SettingsReport, found bool) {
	report = clusterstate.ReportIn(node.Annotations)
	if report == (clusterstate.SettingsReport{}) || report.BootID != node.Status.NodeInfo.BootID {
		return clusterstate.SettingsReport{}, false
	}
	return report, true
}

// nodeProgress is how far the nodes have got with the Spec.
type nodeProgress struct {
	// behind are still working on it. silent are down, or do not report.
	behind, silent []string
	setups         setupProgress
	problems       []string
}

// checkNodes compares each node's report with the revision of the public ConfigMap.
func (c listing) checkNodes(revision string) nodeProgress {
	var progress nodeProgress
	for _, name := range unionOfKeys(c.nodes, nil) {
		node := c.nodes[name]
		report, reports := settingsReport(node)
		pool := cmp.Or(c.rowOf(c.spec.Inventory, c.machines[name]).Pool, string(c.role(name)))
		_, recorded := c.machines[name]
		switch {
		case !reports || !recorded || kubeclient.ReadyCondition(node).Status == corev1.ConditionUnknown:
			progress.silent = append(progress.silent, name)
		case report.Revision != revision || report.Pool != pool:
			progress.behind = append(progress.behind, name)
		default:
			for _, problem := range []string{report.Problem, node.Annotations[clusterstate.KubeletProblemAnnotation]} {
				if problem != "" {
					progress.problems = append(progress.problems, plain(name+": "+problem))
				}
			}
		}
	}
	return progress
}

// publishedRevision returns the revision of the ConfigMap that nodes read, or "" while that does not match spec.
func (a Applier) publishedRevision(ctx context.Context, spec clusterspec.Spec) (string, error) {
	public, err := a.kube.ConfigMaps(clusterstate.PublicNamespace).Get(ctx, clusterstate.PublicName, metav1.GetOptions{})
	if err != nil {
		return "", a.api.Explain(kubeclient.IgnoreNotFound(err))
	}
	settings, err := clusterstate.Decode[clusterstate.NodeSettings](public.Data[clusterstate.NodeSettingsKey])
	noPlugin := public.Data[clusterstate.NetworkKey] == clusterstate.NetworkNone
	sameNetwork := noPlugin == spec.Network.NoPlugin && settings.MTU == spec.Network.MTU
	if same, failure := a.hasPublishedRegistries(ctx, spec, settings.Registries); !same || spec.AddOns.NoNetworkPolicy && settings.NetworkPolicy {
		return "", cmp.Or(err, failure)
	}
	if settings.Digests != nil && !maps.Equal(settings.Digests, clusterstate.DigestsOf(spec)) || !sameNetwork || settings.CABundle != spec.CABundle || !maps.Equal(settings.Pools, spec.Pools) {
		return "", err
	}
	return public.ResourceVersion, err
}

func (a Applier) hasPublishedRegistries(ctx context.Context, spec clusterspec.Spec, version string) (bool, error) {
	if len(spec.Registries) == 0 {
		return version == "", nil
	}
	secret, err := a.kube.Secrets(clusterstate.Namespace).Get(ctx, clusterstate.RegistriesSecret, metav1.GetOptions{})
	if err != nil {
		return false, err
	}
	wanted, err := json.Marshal(spec.Registries)
	return secret.ResourceVersion == version && bytes.Equal(secret.Data[clusterstate.RegistriesKey], wanted), err
}

// observeNodes returns what to wait for, or else how the nodes have fared.
func (a Applier) observeNodes(ctx context.Context, plan *Plan) (progress nodeProgress, pending string) {
	c, err := a.quickListing(ctx)
	if err != nil {
		return progress, "the API server to answer"
	}
	if len(c.nodes) == 0 {
		return progress, ""
	}
	a.keepRecoveryCodes(c)
	revision, err := a.publishedRevision(ctx, plan.next)
	if err != nil || revision == "" {
		return progress, "the controller to publish the settings"
	}
	progress = c.checkNodes(revision)
	if len(progress.behind) > 0 {
		return progress, "the settings to reach " + some(progress.behind)
	}
	setups := c.checkSetups(clusterstate.DigestsOf(plan.next))
	if len(setups.refused) == 0 && len(setups.behind) > 0 {
		return progress, fmt.Sprintf("the node settings to reach %s (%d of %d nodes have them)", some(setups.behind), len(setups.current), len(c.nodes))
	}
	return progress.with(setups, c), ""
}

// with counts a refusal also from a node that seems down. One whose trial has cut it off reports before its kubelet does.
func (p nodeProgress) with(setups setupProgress, c listing) nodeProgress {
	p.setups = setups
	for _, name := range setups.refused {
		if i := slices.Index(p.silent, name); i >= 0 {
			p.silent, p.problems = slices.Delete(p.silent, i, i+1), append(p.problems, c.whyRefused([]string{name})...)
		}
	}
	return p
}
