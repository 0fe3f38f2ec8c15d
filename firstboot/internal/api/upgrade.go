package api

import (
	"context"

	"imgbuild/internal/drain"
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
func (c *Client) Drain(ctx context.Context, name string) (hindrance string, err error) {
	if err = drain.Cordon(ctx, c.rest, name, true); err == nil {
		hindrance, err = drain.Evict(ctx, c.rest, name, drain.ForReboot)
	}
	if err != nil {
		return "", c.explain(err)
	}
	return hindrance, nil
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

// NodeVersions lists all Nodes, in pages that stay within the limit of a reply.
func (c *Client) NodeVersions(ctx context.Context) (all []NodeVersion, err error) {
	for next := ""; ; {
		var page struct {
			Metadata struct {
				Continue string `json:"continue"`
			} `json:"metadata"`
			Items []struct {
				Metadata struct {
					Name   string            `json:"name"`
					Labels map[string]string `json:"labels"`
				} `json:"metadata"`
				Status struct {
					NodeInfo struct {
						KubeletVersion string `json:"kubeletVersion"`
					} `json:"nodeInfo"`
				} `json:"status"`
			} `json:"items"`
		}
		if err := c.do(ctx, c.rest.Get().AbsPath("/api/v1/nodes").Param("limit", "50").Param("continue", next), &page); err != nil {
			return nil, err
		}
		for _, node := range page.Items {
			_, controlPlane := node.Metadata.Labels["node-role.kubernetes.io/control-plane"]
			all = append(all, NodeVersion{node.Metadata.Name, node.Status.NodeInfo.KubeletVersion, controlPlane})
		}
		if next = page.Metadata.Continue; next == "" {
			return all, nil
		}
	}
}
