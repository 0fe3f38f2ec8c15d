package personalize

import (
	"cmp"
	"encoding/json"
	"maps"
	"slices"
	"strings"

	"github.com/coreos/ignition/v2/config/v3_5/types"

	"imgbuild/internal/kube/label"
	"imgbuild/internal/osimage/netconf"
	"imgbuild/internal/text/problem"
	"imgbuild/pkg/blueprint"
	"imgbuild/pkg/internal/image/ignition"
	"imgbuild/pkg/internal/input/field"
	"imgbuild/pkg/nodeconfig"
)

// NodeConfig returns the node config in an image's Ignition config, if it has one.
func NodeConfig(embedded []byte) (config nodeconfig.Config, found bool, err error) {
	spec, err := ignition.Decode(embedded)
	if err != nil {
		return nodeconfig.Config{}, false, err
	}
	return nodeConfigOf(spec)
}

// MaskNodeConfig hides its Wi-Fi password, and what may be secret in its URLs.
func MaskNodeConfig(node nodeconfig.Config) nodeconfig.Config {
	if node.Network.WiFiPassword != "" {
		node.Network.WiFiPassword = field.Mask
	}
	if node.Proxy.URL != "" {
		node.Proxy.URL = field.MaskURL(node.Proxy.URL)
	}
	if node.Join.URL != "" {
		node.Join.URL = field.MaskJoinURL(node.Join.URL)
	}
	return node
}

func nodeConfigOf(spec types.Config) (config nodeconfig.Config, found bool, err error) {
	for _, file := range spec.Storage.Files {
		if file.Path != nodeconfig.ConfigPath {
			continue
		}
		data, err := ignition.Contents(file.Contents)
		if err != nil {
			return config, false, problem.Errorf("the image's %s was not written by imgbuild", file.Path).WithRemedy("build the image again")
		}
		config, err = nodeconfig.ParseConfig(data)
		return config, err == nil, err
	}
	return config, false, nil
}

// layerNode lays the blueprint, the flags and the cluster over the image's node config.
func (r *renderer) layerNode(node nodeconfig.Config) nodeconfig.Config {
	releaseKeys := r.releaseKeys(node)
	if r.target.Blueprint != nil {
		node = overlay(node, r.blueprintNode(r.target.Blueprint))
	}
	install := node.Install
	node = overlay(overlay(node, r.row), r.node)
	node.Install, node.ReleaseKeys = r.settleInstall(install), releaseKeys
	if r.cluster != nil {
		join := r.cluster.Join()
		if bp := r.target.Blueprint; bp != nil && len(bp.Join.CAPins) > 0 && !slices.Equal(bp.Join.CAPins, join.CAPins) {
			r.note("the cluster's CA pin replaces the blueprint's join.ca_pins")
		}
		node.Join.Endpoint, node.Join.CAPins, node.Cluster = join.Endpoint, join.CAPins, nil
		node.Join.FormerCAPins = join.FormerCAPins
		if r.target.Role == nodeconfig.ControlPlane {
			node.Cluster = new(r.cluster.NodeConfig())
		}
	}
	r.checkNode(node)
	return node
}

func (r *renderer) blueprintNode(bp *blueprint.Blueprint) nodeconfig.Config {
	node := nodeconfig.Config{
		Name:    bp.Customizations.Hostname,
		Labels:  bp.Node.Labels,
		Join:    nodeconfig.Join{URL: bp.Join.URL, CAPins: bp.Join.CAPins},
		Network: nodeconfig.Network(bp.Network),
		Proxy:   nodeconfig.Proxy(bp.Proxy),
		Install: nodeconfig.Install(bp.Install),
	}
	for _, text := range bp.Node.Taints {
		taint, err := label.ParseTaint(text)
		r.problems.Add(err)
		node.Taints = append(node.Taints, taint)
	}
	return node
}

// overlay adds labels up, and otherwise takes each value that over has.
func overlay(node, over nodeconfig.Config) nodeconfig.Config {
	labels := map[string]string{}
	maps.Copy(labels, node.Labels)
	maps.Copy(labels, over.Labels)
	return nodeconfig.Config{
		Version: nodeconfig.Version,
		Name:    cmp.Or(over.Name, node.Name),
		Labels:  labels,
		Taints:  firstList(over.Taints, node.Taints),
		Join: nodeconfig.Join{
			URL:      cmp.Or(over.Join.URL, node.Join.URL),
			Endpoint: cmp.Or(over.Join.Endpoint, node.Join.Endpoint),
			CAPins:   firstList(over.Join.CAPins, node.Join.CAPins),
		},
		Network: netconf.Overlay(node.Network, over.Network),
		Proxy:   nodeconfig.Proxy{URL: cmp.Or(over.Proxy.URL, node.Proxy.URL), NoProxy: firstList(over.Proxy.NoProxy, node.Proxy.NoProxy)},
		Install: overlayInstall(node.Install, over.Install),
		Cluster: cmp.Or(over.Cluster, node.Cluster),
	}
}

func firstList[T any](first, second []T) []T {
	if len(first) > 0 {
		return first
	}
	return second
}

// checkNode finds what is wrong only with the layers together.
func (r *renderer) checkNode(node nodeconfig.Config) {
	if strings.HasPrefix(node.Join.URL, "http:") && len(node.Join.CAPins) == 0 {
		unpinned := problem.Problem{
			Field:  "--join-url",
			Cause:  "over plain HTTP anyone on the network could lead the node into another cluster",
			Remedy: "use https, or pin the cluster's CA with --cluster or the blueprint's join.ca_pins",
		}
		if bp := r.target.Blueprint; bp != nil && r.node.Join.URL == "" {
			unpinned.Field = "join.url"
			unpinned.File, unpinned.Line = bp.Where("join.url", "")
		}
		r.problems.Add(unpinned)
	}
	network := node.Network
	r.problems.Add(netconf.CheckKind(network))
	if network.Address == "" && network.Gateway != "" {
		r.problems.Add(problem.New("--gateway belongs to a static address, and there is none", "add --address, or leave it out to use DHCP"))
	}
	if err := netconf.Route(network.Address, network.Gateway); err != nil {
		r.problems.Add(problem.At("", 0, "--gateway", err))
	}
}

// layerRole adds the role's own config.
func (r *renderer) layerRole(node nodeconfig.Config) {
	data, err := json.MarshalIndent(node, "", "  ")
	r.problems.Add(err)
	r.layerFile(nodeconfig.ConfigPath, append(data, '\n'), 0o600)
	switch {
	case r.cluster == nil:
	case r.target.Role == nodeconfig.ControlPlane:
		r.layerControlPlane()
	default:
		r.layerFleetKey()
	}
}
