// Package upgrade is the operator's side of a rollout. It plans one and stores it in the cluster, where
// the controllers carry it out.
package upgrade

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"slices"
	"strings"

	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"imgbuild/internal/api/clusterstate"
	"imgbuild/internal/kube/kubeclient"
	"imgbuild/internal/kube/label"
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
	// silent says that its agent, if it has one, reports no release.
	silent bool
	report clusterstate.NodeRelease
}

// Cluster is the nodes and the last rollout, at one moment.
type Cluster struct {
	api   *client.API
	nodes []node
	last  stored
	// server is the API server's version.
	server string
}

// stored is a Rollout with the version of its ConfigMap, which is empty if there is none.
type stored struct {
	clusterstate.Rollout
	version string
	// text may hold fields of a later release, which write keeps.
	text string
}

// Read looks at a cluster.
func Read(ctx context.Context, api *client.API) (*Cluster, error) {
	c := &Cluster{api: api}
	var err error
	if c.last, err = readRollout(ctx, api); err != nil {
		return nil, err
	}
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
		if options.Continue = page.Continue; page.Continue == "" {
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
		n.silent = true
		n.report.Fixed = "it reports no release, so its OS is not imgbuild's or is too old to be upgraded: re-image it"
	} else if n.report, err = clusterstate.Decode[clusterstate.NodeRelease](text); err != nil {
		n.report = clusterstate.NodeRelease{Fixed: "its report cannot be read: " + err.Error()}
	}
	return n
}

func readRollout(ctx context.Context, api *client.API) (stored, error) {
	record, err := api.Kube().ConfigMaps(clusterstate.Namespace).Get(ctx, clusterstate.RolloutName, metav1.GetOptions{})
	if apierrors.IsNotFound(err) {
		return stored{}, nil
	} else if err != nil {
		return stored{}, api.Explain(err)
	}
	rollout, err := clusterstate.Decode[clusterstate.Rollout](record.Data[clusterstate.RecordKey])
	if err != nil {
		return stored{}, fmt.Errorf("ConfigMap %s/%s: %w", clusterstate.Namespace, clusterstate.RolloutName, err)
	}
	return stored{rollout, record.ResourceVersion, record.Data[clusterstate.RecordKey]}, nil
}

var errNoController = problem.New("this cluster runs no imgbuild-controller, which carries a rollout out",
	"run 'imgbuild-firstboot upgrade URL' on each node")

// write replaces only the version that was read.
func (s stored) write(ctx context.Context, api *client.API) (err error) {
	record := &corev1.ConfigMap{
		ObjectMeta: metav1.ObjectMeta{Name: clusterstate.RolloutName, ResourceVersion: s.version},
		Data:       map[string]string{clusterstate.RecordKey: clusterstate.Rewrite(s.text, s.Rollout)},
	}
	if records := api.Kube().ConfigMaps(clusterstate.Namespace); s.version == "" {
		_, err = records.Create(ctx, record, metav1.CreateOptions{})
	} else {
		_, err = records.Update(ctx, record, metav1.UpdateOptions{})
	}
	if apierrors.IsNotFound(err) {
		return errNoController
	}
	return err
}
