// Package removal takes a node out of a cluster.
package removal

import (
	"context"
	"errors"
	"fmt"
	"time"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/util/wait"

	"imgbuild/internal/api/clusterstate"
	"imgbuild/internal/kube/drain"
	"imgbuild/internal/kube/kubeclient"
	"imgbuild/internal/text/problem"
)

const (
	// DrainTimeout is the usual time for a node's pods to leave.
	DrainTimeout = 10 * time.Minute
	pollInterval = time.Second
)

// Removal is the way in which every command removes a machine of a cluster.
type Removal struct {
	Node  string
	Allow Allow
	// Failed says that the machine has been given up, and is replaced.
	Failed bool
	// MayHaveJoined says that the machine may hold data even if the cluster has no Node for it.
	MayHaveJoined bool
	// Drain has its pods evicted first, which needs a kubelet that works.
	Drain   bool
	Timeout time.Duration
	// Waiting is told each new blocker of the drain.
	Waiting func(blocker string)
}

// Run cordons the node, checks it, drains it, calls removeMachine and frees the node's name. If the machine
// stays, its node takes pods again.
func (r Removal) Run(ctx context.Context, kube *kubeclient.Client, removeMachine func() error) error {
	node, err := kube.Nodes().Get(ctx, r.Node, metav1.GetOptions{})
	if kubeclient.IgnoreNotFound(err) != nil {
		return err
	}
	// The cordon comes before the check, so that no pod arrives unchecked.
	if err := drain.Cordon(ctx, kube.REST(), r.Node, true); err != nil {
		return err
	}
	err = r.Check(ctx, kube)
	if err == nil && r.Drain {
		err = r.drain(ctx, kube)
	}
	if err == nil {
		err = removeMachine()
	}
	if err != nil {
		return errors.Join(err, drain.Cordon(context.WithoutCancel(ctx), kube.REST(), r.Node, node.Spec.Unschedulable))
	}
	// The machine has gone first, or its kubelet would register again.
	return Forget(ctx, kube, r.Node)
}

func (r Removal) drain(ctx context.Context, kube *kubeclient.Client) error {
	pods := drain.New(r.Node, drain.ForRemoval)
	var last string
	start := time.Now()
	return wait.PollUntilContextCancel(ctx, pollInterval, true, func(ctx context.Context) (bool, error) {
		blocker, err := pods.Evict(ctx, kube.REST())
		if err != nil {
			blocker = fmt.Sprintf("the API server fails (%v)", err)
		}
		switch {
		case blocker == "":
			return true, nil
		case time.Since(start) > r.Timeout:
			return false, problem.Errorf("%s stays, as it did not drain in %s: %s", r.Node, r.Timeout, blocker).
				WithRemedy("make room for its pods elsewhere, or loosen their disruption budget")
		case blocker != last:
			last = blocker
			r.Waiting(blocker)
		}
		return false, nil
	})
}

// Forget frees the name of a machine that is gone.
func Forget(ctx context.Context, kube *kubeclient.Client, name string) error {
	// The Node goes first, or the controller would make its record again.
	if err := kubeclient.IgnoreNotFound(kube.Nodes().Delete(ctx, name, metav1.DeleteOptions{})); err != nil {
		return err
	}
	for _, record := range []string{clusterstate.MachineName(name), clusterstate.GivenName(name)} {
		if err := kubeclient.IgnoreNotFound(kube.ConfigMaps(clusterstate.Namespace).Delete(ctx, record, metav1.DeleteOptions{})); err != nil {
			return err
		}
	}
	return nil
}

// DeleteTokens ends the tokens that were made for the chosen node names.
func DeleteTokens(ctx context.Context, kube *kubeclient.Client, chosen func(name string) bool) error {
	secrets := kube.Secrets(metav1.NamespaceSystem)
	tokens, err := secrets.List(ctx, metav1.ListOptions{FieldSelector: "type=" + string(corev1.SecretTypeBootstrapToken)})
	if err != nil {
		return err
	}
	for _, token := range tokens.Items {
		if name := token.Annotations[clusterstate.TokenNameAnnotation]; name != "" && chosen(name) {
			err = errors.Join(err, kubeclient.IgnoreNotFound(secrets.Delete(ctx, token.Name, metav1.DeleteOptions{})))
		}
	}
	return err
}
