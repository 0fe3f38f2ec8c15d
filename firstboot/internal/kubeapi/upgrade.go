package kubeapi

import (
	"context"
	"slices"

	"k8s.io/client-go/rest"

	"imgbuild/internal/kube/apilist"
	"imgbuild/internal/kube/drain"
)

// Version returns the API server's.
func (c *Client) Version(ctx context.Context) (string, error) {
	var info struct {
		GitVersion string `json:"gitVersion"`
	}
	err := c.Get(ctx, "/version", &info)
	return info.GitVersion, err
}

// Drain cordons a node and asks its pods to leave. It returns what is still in the way of a reboot.
func (c *Client) Drain(ctx context.Context, pods *drain.Drain) (blocker string, err error) {
	if err = drain.Cordon(ctx, c.rest, pods.Node, true); err == nil {
		blocker, err = pods.Evict(ctx, c.rest)
	}
	if err != nil {
		return "", c.explain(err)
	}
	return blocker, nil
}

// HasBarePods reports whether a node runs a pod that no controller would make again.
func (c *Client) HasBarePods(ctx context.Context, node string) (bool, error) {
	pods, err := drain.List[drain.Pod](ctx, c.rest, node)
	if err != nil {
		return false, c.explain(err)
	}
	return slices.ContainsFunc(pods, func(pod drain.Pod) bool { return !pod.Ignored() && !pod.HasController() }), nil
}

// Uncordon opens a node to pods.
func (c *Client) Uncordon(ctx context.Context, name string) error {
	if err := drain.Cordon(ctx, c.rest, name, false); err != nil {
		return c.explain(err)
	}
	return nil
}

// NodeVersion is a Node's name, and its kubelet's version.
type NodeVersion struct {
	Name, Version string
	ControlPlane  bool
}

// NodeVersions lists all Nodes.
func (c *Client) NodeVersions(ctx context.Context) (all []NodeVersion, err error) {
	type item struct {
		Metadata struct {
			Name   string            `json:"name"`
			Labels map[string]string `json:"labels"`
		} `json:"metadata"`
		Status struct {
			NodeInfo struct {
				KubeletVersion string `json:"kubeletVersion"`
			} `json:"nodeInfo"`
		} `json:"status"`
	}
	nodes, err := apilist.All[item](ctx, func() *rest.Request { return c.rest.Get().AbsPath("/api/v1/nodes").MaxRetries(0) })
	if err != nil {
		return nil, c.explain(err)
	}
	for _, node := range nodes {
		_, controlPlane := node.Metadata.Labels["node-role.kubernetes.io/control-plane"]
		all = append(all, NodeVersion{node.Metadata.Name, node.Status.NodeInfo.KubeletVersion, controlPlane})
	}
	return all, nil
}
