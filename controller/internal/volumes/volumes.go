// Package volumes provisions local volumes. The controller decides, and the node's agent makes or deletes the folder.
package volumes

import (
	"context"
	"errors"
	"fmt"
	"path"
	"slices"
	"strings"
	"time"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/client-go/kubernetes"
	"k8s.io/client-go/util/workqueue"
	"sigs.k8s.io/sig-storage-lib-external-provisioner/v13/controller"

	"imgbuild/controller/internal/view"
	"imgbuild/internal/api/clusterstate"
	"imgbuild/internal/kube/kubeclient"
	"imgbuild/internal/sys/backoff"
)

const (
	// answerTimeout allows for several of an agent's looks at its Node.
	answerTimeout = time.Minute
	// workers spend their time waiting for those answers.
	workers = 32
	// nodeAnnotation, on a volume, names the node that has its folder.
	nodeAnnotation = "imgbuild/node"
)

// Run returns when ctx ends. All replicas may work on one claim, as they give its volume the same name.
func Run(ctx context.Context, cluster *view.View, clientset kubernetes.Interface) {
	controller.NewProvisionController(ctx, clientset, clusterstate.Provisioner, provisioner{cluster},
		controller.LeaderElection(false), controller.Threadiness(workers),
		controller.RateLimiter(workqueue.NewTypedItemExponentialFailureRateLimiter[string](time.Second, time.Minute)),
		// A node may be off for weeks, so neither ever gives up.
		controller.FailedProvisionThreshold(0), controller.FailedDeleteThreshold(0),
		// Without this, a volume that is deleted before its claim would leave its folder.
		controller.AddFinalizer(true),
	).Run(ctx)
}

type provisioner struct{ cluster *view.View }

func (p provisioner) Provision(ctx context.Context, options controller.ProvisionOptions) (*corev1.PersistentVolume, controller.ProvisioningState, error) {
	if err := checkClaim(options); err != nil {
		return nil, controller.ProvisioningFinished, err
	}
	node := p.cluster.Node(options.SelectedNodeName)
	if node == nil || node.Labels[clusterstate.VolumesLabel] != "true" {
		return nil, controller.ProvisioningReschedule,
			fmt.Errorf("the node %s cannot hold volumes: it runs from memory, or has an earlier release", options.SelectedNodeName)
	}
	if err := p.order(ctx, node.Name, options.PVName, clusterstate.VolumeCreate); err != nil {
		return nil, controller.ProvisioningReschedule, err
	}
	onNode := corev1.NodeSelectorRequirement{Key: corev1.LabelHostname, Operator: corev1.NodeSelectorOpIn, Values: []string{node.Labels[corev1.LabelHostname]}}
	return &corev1.PersistentVolume{
		ObjectMeta: metav1.ObjectMeta{Name: options.PVName, Annotations: map[string]string{nodeAnnotation: node.Name}},
		Spec: corev1.PersistentVolumeSpec{
			AccessModes:                   options.PVC.Spec.AccessModes,
			Capacity:                      corev1.ResourceList{corev1.ResourceStorage: *options.PVC.Spec.Resources.Requests.Storage()},
			PersistentVolumeReclaimPolicy: *options.StorageClass.ReclaimPolicy,
			// Unlike a hostPath, this does not mount an empty folder in place of one that is lost.
			PersistentVolumeSource: corev1.PersistentVolumeSource{Local: &corev1.LocalVolumeSource{Path: path.Join(clusterstate.VolumesDir, options.PVName)}},
			NodeAffinity: &corev1.VolumeNodeAffinity{Required: &corev1.NodeSelector{
				NodeSelectorTerms: []corev1.NodeSelectorTerm{{MatchExpressions: []corev1.NodeSelectorRequirement{onNode}}},
			}},
		},
	}, controller.ProvisioningFinished, nil
}

func checkClaim(options controller.ProvisionOptions) error {
	claim := options.PVC.Spec
	switch {
	case options.SelectedNodeName == "":
		return errors.New("a local volume is made where its first pod runs: give the StorageClass the volumeBindingMode WaitForFirstConsumer")
	case slices.Contains(claim.AccessModes, corev1.ReadWriteMany) || slices.Contains(claim.AccessModes, corev1.ReadOnlyMany):
		return errors.New("a local volume is on one node: ask for ReadWriteOnce, which the pods of that node can share")
	case claim.DataSource != nil || claim.DataSourceRef != nil:
		return errors.New("a local volume starts empty: leave out dataSource")
	case claim.Selector != nil:
		return errors.New(`a claim with a selector is for a volume that exists: give it storageClassName: ""`)
	}
	return nil
}

func (p provisioner) Delete(ctx context.Context, volume *corev1.PersistentVolume) error {
	node := volume.Annotations[nodeAnnotation]
	if p.cluster.Node(node) == nil {
		return nil // The folder has left the cluster with its node.
	}
	return p.order(ctx, node, volume.Name, clusterstate.VolumeDelete)
}

// order returns the agent's answer. Both orders can be repeated safely.
func (p provisioner) order(ctx context.Context, node, volume, order string) error {
	key := clusterstate.VolumeAnnotationPrefix + volume
	// An order that nobody waits for must not be carried out weeks later.
	defer func() { _ = p.cluster.Client.Annotate(ctx, node, key, "") }()
	waiting, cancel := context.WithTimeout(ctx, answerTimeout)
	defer cancel()
	var lastOrdered time.Time
	for {
		current := p.cluster.Node(node)
		if current == nil {
			return fmt.Errorf("the node %s is gone", node)
		}
		answer := current.Annotations[key]
		if why, failed := strings.CutPrefix(answer, order+clusterstate.VolumeFailed); failed {
			return fmt.Errorf("the node %s cannot %s the volume: %.500s", node, order, why)
		}
		if answer == order+clusterstate.VolumeDone {
			return nil
		}
		// The picture lags, and another replica may have removed the answer.
		if answer != order && time.Since(lastOrdered) > 2*time.Second {
			lastOrdered = time.Now()
			if err := kubeclient.IgnoreNotFound(p.cluster.Client.Annotate(waiting, node, key, order)); err != nil {
				return err
			}
		}
		if !backoff.Sleep(waiting, 100*time.Millisecond) {
			return fmt.Errorf("the node %s does not answer: check that it is on", node)
		}
	}
}
