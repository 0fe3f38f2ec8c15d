package admin

import (
	"cmp"
	"context"
	"maps"
	"reflect"
	"slices"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"imgbuild/internal/api/clusterspec"
	"imgbuild/internal/api/clusterstate"
	"imgbuild/internal/kube/kubeclient"
)

// setupProgress sorts the nodes that take orders by how far they are with their settings.
type setupProgress struct {
	// absent nodes wait for a turn, which they get only when they are Ready.
	current, behind, absent, refused []string
}

// standingOf is empty for a node that takes no orders.
func (c listing) standingOf(name string, digests clusterstate.PoolDigests) clusterstate.Standing {
	annotations := c.nodes[name].Annotations
	machine, recorded := c.machines[name]
	if _, id := clusterstate.OrderIn(annotations); id == "" || !recorded || digests == nil || !clusterstate.ReportIn(annotations).TakesOrders {
		return ""
	}
	return clusterstate.StandingIn(annotations, clusterstate.SetupOf(c.spec.Spec, digests, c.rowOf(c.spec.Inventory, machine), machine.Role))
}

func (c listing) checkSetups(digests clusterstate.PoolDigests) (p setupProgress) {
	for _, name := range unionOfKeys(c.nodes, nil) {
		order, _ := clusterstate.OrderIn(c.nodes[name].Annotations)
		switch standing := c.standingOf(name, digests); {
		case standing == "":
		case standing == clusterstate.SetupCurrent:
			p.current = append(p.current, name)
		case standing == clusterstate.SetupRefused:
			p.refused = append(p.refused, name)
		// A trial may cut a node off for a while.
		case kubeclient.IsReady(c.nodes[name]) || standing == clusterstate.SetupTrying && order.Change != "":
			p.behind = append(p.behind, name)
		default:
			p.absent = append(p.absent, name)
		}
	}
	return p
}

func (c listing) whyRefused(names []string) (reasons []string) {
	for _, name := range names {
		annotations := c.nodes[name].Annotations
		reasons = append(reasons, plain(name+": "+cmp.Or(clusterstate.ReportIn(annotations).Problem, annotations[clusterstate.KubeletProblemAnnotation])))
	}
	return reasons
}

// changesSetups reports whether the plan gives any node other settings.
func (p *Plan) changesSetups() bool {
	return !maps.Equal(clusterstate.DigestsOf(p.base.Spec), clusterstate.DigestsOf(p.next)) || !reflect.DeepEqual(p.base.Setups, p.next.Setups)
}

// publishedSettings returns what nodes read, and its revision.
func (f *Fleet) publishedSettings(ctx context.Context) (settings clusterstate.NodeSettings, revision string, _ error) {
	public, err := f.kube.ConfigMaps(clusterstate.PublicNamespace).Get(ctx, clusterstate.PublicName, metav1.GetOptions{})
	if err != nil {
		return settings, "", f.api.Explain(err)
	}
	settings, _ = clusterstate.Decode[clusterstate.NodeSettings](public.Data[clusterstate.NodeSettingsKey]) // The controller repairs it.
	return settings, public.ResourceVersion, nil
}

// checkSetups goes by what is published, since a viewer cannot read the Spec's pools.
func (f *Fleet) checkSetups(ctx context.Context, s *Status, c listing) {
	ctx, cancel := context.WithTimeout(ctx, quickTimeout)
	defer cancel()
	settings, _, _ := f.publishedSettings(ctx) // Without them, no node has a standing.
	var earlier, withoutImages []string
	for i, node := range s.Nodes {
		s.Nodes[i].Settings = c.standingOf(node.Name, settings.Digests)
		switch report, reports := settingsReport(c.nodes[node.Name]); {
		case !node.Ready || !reports:
		case !report.TakesOrders:
			earlier = append(earlier, node.Name)
		case report.Images != clusterspec.DigestOfImages(settings.Images):
			withoutImages = append(withoutImages, node.Name)
		}
	}
	if len(earlier) > 0 && !settings.Hosts.IsZero() {
		s.problem("the release on %s does not follow [nodes] and [pools]: see 'imgbuild upgrade plan'", some(earlier))
	}
	if len(withoutImages) > 0 {
		s.Notes = append(s.Notes, plain("The images from the last stick have yet to reach "+some(withoutImages)+"."))
	}
	isSilent := func(n Node) bool { return n.Settings == clusterstate.SetupTrying && !n.Ready }
	if i := slices.IndexFunc(s.Nodes, isSilent); i >= 0 && len(c.checkSetups(settings.Digests).behind) > 1 {
		s.problem("%s has not come back from trying its settings, so no other node gets a turn: start it, or delete its Node", s.Nodes[i].Name)
	}
	if c.spec.Move.Step != "" {
		s.problem("the renumbering to %s is not finished: run 'imgbuild cluster apply'", c.spec.Move.To)
	}
}
