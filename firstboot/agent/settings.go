package agent

import (
	"cmp"
	"context"
	"fmt"
	"time"

	"imgbuild/firstboot/internal/kubeapi"
	"imgbuild/firstboot/internal/nodesync/cni"
	"imgbuild/firstboot/internal/nodesync/truststore"
	"imgbuild/firstboot/internal/status"
	"imgbuild/internal/api/clusterstate"
	"imgbuild/internal/osimage/distro"
	"imgbuild/internal/text/problem"
)

const (
	containerdUnit = "containerd.service"
	// trustRetryTicks spaces out the tries at a trust store that cannot be changed.
	trustRetryTicks = 60
	// withheldRetryTicks spaces out the requests for what a cluster withholds. A stock cluster may do that for good,
	// but so does any API server that has just started.
	withheldRetryTicks = 60

	publishedSubject = "ConfigMap kube-public/imgbuild"
)

// published is what the node has read of the cluster's public ConfigMap.
type published struct {
	// read is set once the ConfigMap has been fetched, and revision is the Node's annotation of then.
	read     bool
	revision string
	// readDue is when to ask a cluster without the controller again.
	readDue time.Time
	// dnsDue is when to ask again for the address of a cluster DNS that was withheld.
	dnsDue time.Time
	// known is false until one has been understood. A stock cluster has none.
	known, bridged bool
	// blank is set from the founding of a cluster until its controller has filled in the ConfigMap.
	blank bool
	// settings are zero on a cluster without the controller.
	settings clusterstate.NodeSettings

	trusted  bool
	trustDue time.Time

	// These say why a part of the settings is not in force.
	readProblem, trustProblem, networkProblem error
}

// readPublished fetches the ConfigMap when the Node says that it has changed. If it is gone or
// cannot be understood, the node stays as it is.
func (a *agent) readPublished(ctx context.Context, node *kubeapi.Node) error {
	m := &a.member
	revision := node.Metadata.Annotations[clusterstate.SettingsAnnotation]
	// The ConfigMap may come later, so a node without a network keeps asking.
	upToDate := m.read && revision == m.revision || revision == "" && time.Now().Before(m.readDue)
	if upToDate && (m.known || node.Ready().Status == "True") {
		return nil
	}
	data, err := m.client.ConfigMap(ctx, clusterstate.PublicNamespace, clusterstate.PublicName)
	if kubeapi.Withheld(err) {
		m.readDue = time.Now().Add(withheldRetryTicks * a.tick)
		if seenByController(node) {
			a.report.Notice(publishedSubject, err)
		}
		return nil
	} else if err != nil {
		return err
	}
	if m.blank = data["version"] == "1" && len(data) == 1; m.blank {
		return nil
	}
	m.read, m.revision = true, revision
	var settings clusterstate.NodeSettings
	text := data[clusterstate.NodeSettingsKey]
	if data["version"] != "1" {
		err = problem.Errorf("it has version %q and this release reads version 1", data["version"]).WithRemedy("use a newer image")
	} else if text != "" {
		settings, err = clusterstate.Decode[clusterstate.NodeSettings](text)
	}
	a.report.Notice(publishedSubject, err)
	if err != nil {
		m.readProblem = fmt.Errorf("%s: %w", publishedSubject, err)
		return nil // The notice says it.
	}
	m.published = published{read: true, revision: revision, known: true, settings: settings,
		bridged: data[clusterstate.NetworkKey] == clusterstate.NetworkBridge}
	// A control plane's server is its own machine, and not the endpoint.
	if text == "" || a.isControlPlane() {
		return nil
	}
	a.state.Endpoint = endpointOf(m.identity.Access.Server)
	return a.state.Save(a.root)
}

// followSettings does what is quick. No fault holds up the rest.
func (a *agent) followSettings(ctx context.Context, node *kubeapi.Node) {
	m := &a.member
	if !m.known {
		return
	}
	// Before the network, so that the first pod's image is pulled with the CAs in place.
	if m.settings.Version != 0 && !m.trusted && !time.Now().Before(m.trustDue) {
		store := truststore.Store{Root: a.root, Distro: distro.Of(a.image.Distro), Run: a.host.Run, Reload: func(ctx context.Context) error { return a.host.Restart(ctx, containerdUnit) }}
		err := store.Sync(ctx, m.settings.CABundle)
		m.trusted, m.trustDue = err == nil, time.Now().Add(trustRetryTicks*a.tick)
		m.trustProblem = withSubject("CA bundle", err)
		a.notice(ctx, "CA bundle", err)
	}
	err := a.network.Follow(ctx, cni.Wanted{Bridge: m.bridged, PodRanges: node.Spec.PodCIDRs, Settings: m.settings, Address: a.kubelet.address})
	if err == nil && m.bridged && m.settings.Version != 0 {
		err = a.network.Conflict()
	}
	m.networkProblem = withSubject("pod network", err)
	a.notice(ctx, "pod network", err)
	a.publishProblem(ctx, node, "pods on other nodes", clusterstate.NetworkProblemAnnotation, a.network.Problem())
}

func withSubject(subject string, err error) error {
	if err == nil {
		return nil
	}
	return fmt.Errorf("%s: %w", subject, err)
}

// followPoolOf may take as long as a trial, so it comes after the state has been reported. It is the last part of the
// settings, and so it tells the cluster what the node has.
func (a *agent) followPoolOf(ctx context.Context, node *kubeapi.Node) {
	m := &a.member
	if !seenByController(node) {
		return
	}
	pool := cmp.Or(node.Metadata.Labels[clusterstate.PoolLabel], string(a.image.Role))
	if m.settings.Version != 0 {
		a.publishProblem(ctx, node, poolSubject, clusterstate.KubeletProblemAnnotation, a.followPool(ctx, pool))
	}
	report := clusterstate.SettingsReport{
		BootID: node.Status.NodeInfo.BootID, Revision: m.revision, Pool: pool, OtherCNIConfig: a.network.OtherConfig(),
	}
	if problem := cmp.Or(m.readProblem, m.trustProblem, m.networkProblem); problem != nil {
		report.Problem = status.OneLine(problem.Error())
	}
	a.annotate(ctx, node, clusterstate.SettingsReportAnnotation, report.String())
}

// seenByController tells a Node that has no pool or address from one that has none yet.
func seenByController(node *kubeapi.Node) bool {
	return node.Metadata.Annotations[clusterstate.SettingsAnnotation] != ""
}

// publishProblem shows a problem, or that it is over, in the status and on the Node.
func (a *agent) publishProblem(ctx context.Context, node *kubeapi.Node, subject, annotation string, problem error) {
	a.notice(ctx, subject, problem)
	var text string
	if problem != nil {
		text = status.OneLine(problem.Error())
	}
	a.annotate(ctx, node, annotation, text)
}

// annotate removes the annotation if text is empty.
func (a *agent) annotate(ctx context.Context, node *kubeapi.Node, annotation, text string) {
	var value *string
	if text != "" {
		value = &text
	}
	var err error
	if node.Metadata.Annotations[annotation] != text {
		err = a.member.client.PatchNode(ctx, a.state.Name, kubeapi.Metadata{Annotations: map[string]*string{annotation: value}})
	}
	a.notice(ctx, "annotation "+annotation, err)
}

// notice keeps quiet about work that the agent's own end has cut short.
func (a *agent) notice(ctx context.Context, subject string, err error) {
	if ctx.Err() == nil {
		a.report.Notice(subject, err)
	}
}
