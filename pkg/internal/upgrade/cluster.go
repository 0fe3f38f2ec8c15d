// Package upgrade is the operator's side of a rollout. It plans one and stores it in the cluster, where
// the controllers carry it out.
package upgrade

import (
	"context"
	"encoding/json"
	"errors"
	"slices"
	"strings"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"imgbuild/internal/api/clusterstate"
	"imgbuild/internal/kube/kubeclient"
	"imgbuild/internal/kube/label"
	"imgbuild/internal/kube/records"
	"imgbuild/internal/text/problem"
	"imgbuild/pkg/internal/cluster/client"
	"imgbuild/pkg/nodeconfig"
)

// node is what a plan needs to know of one.
type node struct {
	name    string
	role    nodeconfig.Role
	ready   bool
	kubelet string
	report  clusterstate.NodeRelease
}

// Cluster is the nodes and the last rollout, at one moment.
type Cluster struct {
	api   *client.API
	nodes []node
	last  clusterstate.Rollout
	// lastVersion is the resource version of its ConfigMap.
	lastVersion string
	// server is the API server's version.
	server string
}

// Read looks at a cluster.
func Read(ctx context.Context, api *client.API) (*Cluster, error) {
	last, err := records.Get[clusterstate.Rollout](ctx, api.Kube(), clusterstate.RolloutName)
	if err != nil {
		return nil, api.Explain(err)
	}
	c := &Cluster{api: api, last: last.Record, lastVersion: last.ResourceVersion}
	var version struct {
		GitVersion string `json:"gitVersion"`
	}
	text, err := api.Kube().REST().Get().AbsPath("/version").DoRaw(ctx)
	if err := errors.Join(err, json.Unmarshal(text, &version)); err != nil {
		return nil, api.Explain(err)
	}
	c.server = version.GitVersion
	for options := (metav1.ListOptions{Limit: 500}); ; {
		page, err := api.Kube().Nodes().List(ctx, options)
		if err != nil {
			return nil, api.Explain(err)
		}
		for _, item := range page.Items {
			c.nodes = append(c.nodes, nodeOf(item))
		}
		options.Continue = page.Continue
		if page.Continue == "" {
			break
		}
	}
	slices.SortFunc(c.nodes, func(a, b node) int { return strings.Compare(a.name, b.name) })
	return c, nil
}

func nodeOf(object corev1.Node) node {
	n := node{name: object.Name, role: nodeconfig.Worker, kubelet: object.Status.NodeInfo.KubeletVersion,
		ready: kubeclient.IsReady(object)}
	// No node can give itself this label.
	if _, labelled := object.Labels[label.ControlPlaneRole]; labelled {
		n.role = nodeconfig.ControlPlane
	}
	var err error
	if text := object.Annotations[clusterstate.ReleaseAnnotation]; text == "" {
		n.report.Fixed = "it reports no release, so its OS is not imgbuild's: re-image it"
	} else if n.report, err = clusterstate.Decode[clusterstate.NodeRelease](text); err != nil {
		n.report = clusterstate.NodeRelease{Fixed: "its report cannot be read: " + err.Error()}
	}
	return n
}

var errNoController = problem.New("this cluster runs no imgbuild-controller, which carries a rollout out",
	"run 'imgbuild-firstboot upgrade URL' on each node")
