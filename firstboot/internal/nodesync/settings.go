package nodesync

import (
	"cmp"
	"context"
	"fmt"
	"net/netip"
	"slices"
	"strings"
	"time"

	"imgbuild/firstboot/internal/host/systemd"
	"imgbuild/firstboot/internal/kubeapi"
	"imgbuild/firstboot/internal/kubelet"
	"imgbuild/firstboot/internal/nodesync/cni"
	"imgbuild/firstboot/internal/nodesync/truststore"
	"imgbuild/firstboot/internal/status"
	"imgbuild/internal/api/clusterstate"
	"imgbuild/internal/osimage/distro"
	"imgbuild/internal/text/problem"
	"imgbuild/pkg/nodeconfig"
)

const (
	// trustRetryInterval spaces out the tries at a trust store that cannot be changed.
	trustRetryInterval = time.Minute
	// withheldRetryInterval spaces out the requests for what a cluster withholds. A stock cluster may do that for good,
	// but so does any API server that has just started.
	withheldRetryInterval = time.Minute

	publishedSubject = "ConfigMap kube-public/imgbuild"
)

// followCluster applies the cluster's settings, and the node's own row, to the node.
func (s *Session) followCluster(ctx context.Context, node *kubeapi.Node) error {
	// A node may read more than a bootstrap token, and the settings may have changed.
	if !s.dnsRead && !time.Now().Before(s.dnsDue) && !s.Node.IsControlPlane() {
		dns, err := kubelet.ClusterDNS(ctx, s.client)
		if err != nil {
			return err
		}
		s.dnsRead, s.dnsDue = len(dns.Servers) > 0, time.Now().Add(withheldRetryInterval)
		if s.dnsRead {
			s.Kubelet.DNS = dns
		}
	}
	if err := s.readPublished(ctx, node); err != nil {
		return err
	}
	if seenByController(node) && !s.Node.IsControlPlane() {
		s.Node.Report.Notice("inventory", s.followRow(node))
	}
	if err := s.runKubelet(ctx); err != nil {
		return err
	}
	s.followSettings(ctx, node)
	if s.settings.Version != 0 {
		s.followOrders(ctx, node)
	}
	return nil
}

// followRow stores what the controller has made of the node's row.
func (s *Session) followRow(node *kubeapi.Node) (err error) {
	var wanted netip.Prefix
	if text := node.Metadata.Annotations[clusterstate.AddressAnnotation]; text != "" {
		if wanted, err = netip.ParsePrefix(text); err != nil {
			return problem.Errorf("%.60q is not an address with a prefix length", text).WithRemedy("run 'imgbuild cluster apply'")
		}
	}
	row := &s.Node.State.Row
	// An order brings the address, unless the controller gives none.
	if s.known && s.settings.Digests == nil {
		row.Address = wanted
	}
	// A node that was off during a renumbering needs the new address to get its order.
	if others := prefixesIn(node.Metadata.Annotations[clusterstate.OtherAddressesAnnotation]); len(others) > 0 || row.Address == wanted {
		row.Others = others
	}
	// A taint that was taken away must not come back if the node registers again.
	row.Taints = slices.DeleteFunc(row.Taints, func(taint nodeconfig.Taint) bool { return !slices.Contains(node.Spec.Taints, taint) })
	return s.Node.Save()
}

func prefixesIn(list string) (prefixes []netip.Prefix) {
	for text := range strings.SplitSeq(list, ",") {
		if prefix, err := netip.ParsePrefix(text); err == nil {
			prefixes = append(prefixes, prefix)
		}
	}
	return prefixes
}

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

	trusted       bool
	trustDue      time.Time
	hasRegistries bool
	registriesDue time.Time
	// trustInForce is the digest of the settings' Trust, once the node has followed it.
	trustInForce string
	rotationDue  time.Time

	// These say why a part of the settings is not in force.
	readProblem, trustProblem, registriesProblem, networkProblem, rotationProblem, releaseKeysProblem error
}

// readPublished fetches the ConfigMap when the Node says that it has changed. If it is gone or
// cannot be understood, the node stays as it is.
func (s *Session) readPublished(ctx context.Context, node *kubeapi.Node) error {
	revision := node.Metadata.Annotations[clusterstate.SettingsAnnotation]
	// The ConfigMap may come later, so a node without a network keeps asking.
	upToDate := s.read && revision == s.revision || revision == "" && time.Now().Before(s.readDue)
	if upToDate && (s.known || node.Ready().Status == "True") {
		return nil
	}
	data, err := s.client.ConfigMap(ctx, clusterstate.PublicNamespace, clusterstate.PublicName)
	if kubeapi.IsMissingOrForbidden(err) {
		s.readDue = time.Now().Add(withheldRetryInterval)
		if seenByController(node) {
			s.Node.Report.Notice(publishedSubject, err)
		}
		return nil
	} else if err != nil {
		return err
	}
	s.blank = data["version"] == "1" && len(data) == 1
	if s.blank {
		return nil
	}
	s.read, s.revision = true, revision
	var settings clusterstate.NodeSettings
	text := data[clusterstate.NodeSettingsKey]
	if data["version"] != "1" {
		err = problem.Errorf("it has version %q and this release reads version 1", data["version"]).WithRemedy("use a newer image")
	} else if text != "" {
		settings, err = clusterstate.Decode[clusterstate.NodeSettings](text)
	}
	s.Node.Report.Notice(publishedSubject, err)
	if err != nil {
		s.readProblem = fmt.Errorf("%s: %w", publishedSubject, err)
		return nil // The notice says it.
	}
	s.published = published{read: true, revision: revision, known: true, settings: settings,
		bridged: data[clusterstate.NetworkKey] == clusterstate.NetworkBridge}
	s.Kubelet.Address.PodSubnet, _ = netip.ParsePrefix(settings.PodSubnet) // A stock cluster names none.
	// A control plane's server is its own machine, and not the endpoint.
	if text == "" || s.Node.IsControlPlane() {
		return nil
	}
	s.Node.State.Endpoint = kubeapi.EndpointOf(s.certified.Access.Server)
	// It outlasts the renumbering, since the node may get its new lease later.
	if s.Node.State.NextEndpoint = cmp.Or(settings.NextEndpoint, s.Node.State.NextEndpoint); s.Node.State.NextEndpoint == s.Node.State.Endpoint {
		s.Node.State.NextEndpoint = ""
	}
	return s.Node.Save()
}

// followSettings does what is quick. No fault holds up the rest.
func (s *Session) followSettings(ctx context.Context, node *kubeapi.Node) {
	if !s.known {
		return
	}
	// Before the network, so that the first pod's image is pulled with the CAs in place.
	if s.settings.Version != 0 && !s.trusted && !time.Now().Before(s.trustDue) {
		store := truststore.Store{Root: s.Node.Root, Distro: distro.Of(s.Node.Image.Distro), Run: s.Host.Run,
			Reload: func(ctx context.Context) error { return s.Host.Restart(ctx, systemd.ContainerdUnit) }}
		err := store.Sync(ctx, s.settings.CABundle)
		s.trusted, s.trustDue = err == nil, time.Now().Add(trustRetryInterval)
		s.trustProblem = withSubject("CA bundle", err)
		s.Node.Report.NoticeUnlessDone(ctx, "CA bundle", err)
	}
	s.followRegistries(ctx)
	s.followTrust(ctx)
	s.releaseKeysProblem = withSubject("release keys", s.Releases.FollowKeys(s.settings.ReleaseKeys))
	err := s.Network.Follow(ctx, cni.Wanted{Bridge: s.bridged, PodRanges: node.Spec.PodCIDRs, Settings: s.settings, Address: s.Kubelet.Address.Current()})
	if err == nil && s.bridged && s.settings.Version != 0 {
		err = s.Network.Conflict()
	}
	s.networkProblem = withSubject("pod network", err)
	s.Node.Report.NoticeUnlessDone(ctx, "pod network", err)
	s.publishProblem(ctx, node, "pods on other nodes", clusterstate.NetworkProblemAnnotation, s.Network.Problem())
}

func withSubject(subject string, err error) error {
	if err == nil {
		return nil
	}
	return fmt.Errorf("%s: %w", subject, err)
}

// seenByController tells a Node that has no pool or address from one that has none yet.
func seenByController(node *kubeapi.Node) bool {
	return node.Metadata.Annotations[clusterstate.SettingsAnnotation] != ""
}

// publishProblem shows a problem, or that it is over, in the status and on the Node.
func (s *Session) publishProblem(ctx context.Context, node *kubeapi.Node, subject, annotation string, failure error) {
	s.Node.Report.NoticeUnlessDone(ctx, subject, failure)
	var text string
	if failure != nil {
		text = status.OneLine(failure.Error())
	}
	s.annotate(ctx, node, annotation, text)
}

// annotate removes the annotation if text is empty.
func (s *Session) annotate(ctx context.Context, node *kubeapi.Node, annotation, text string) {
	var value *string
	if text != "" {
		value = &text
	}
	var err error
	if node.Metadata.Annotations[annotation] != text {
		err = s.client.PatchNode(ctx, s.Node.State.Name, kubeapi.Metadata{Annotations: map[string]*string{annotation: value}})
	}
	s.Node.Report.NoticeUnlessDone(ctx, "annotation "+annotation, err)
}
