package upgrade

import (
	"context"
	"encoding/json"

	"golang.org/x/sync/errgroup"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"

	"imgbuild/internal/api/clusterstate"
	"imgbuild/internal/kube/kubeclient"
)

func isMarked(node *corev1.Node) bool {
	return node.Annotations[clusterstate.OrderAnnotation]+node.Annotations[clusterstate.CordonAnnotation] != ""
}

// nodePatch is a JSON merge patch. A nil value removes its key.
type nodePatch struct {
	Metadata struct {
		ResourceVersion string             `json:"resourceVersion"`
		Annotations     map[string]*string `json:"annotations"`
	} `json:"metadata"`
	Spec struct {
		Unschedulable *bool `json:"unschedulable,omitempty"`
	} `json:"spec,omitzero"`
}

// instruct gives each Node the order and the cordon of its turn, and takes them from all others.
func instruct(ctx context.Context, client *kubeclient.Client, r clusterstate.Rollout, nodes []*corev1.Node) error {
	turns := turnsByName(r)
	var group errgroup.Group
	group.SetLimit(atOnce)
	for _, node := range nodes {
		if patch, needed := patchFor(node, r, turns[node.Name]); needed {
			group.Go(func() error {
				text, err := json.Marshal(patch)
				if err == nil {
					_, err = client.Nodes().Patch(ctx, node.Name, types.MergePatchType, text, metav1.PatchOptions{})
				}
				return err
			})
		}
	}
	return group.Wait()
}

// patchFor lifts only a cordon of its own, so a node that an operator had closed stays closed.
func patchFor(node *corev1.Node, r clusterstate.Rollout, turn clusterstate.Turn) (patch nodePatch, needed bool) {
	changes := map[string]*string{}
	if turn.Step.Moving() {
		order := clusterstate.Encode(clusterstate.Order{
			Version: clusterstate.Version, Orders: r.Orders, Target: r.Targets[turn.Target], Install: turn.Step == clusterstate.StepReboot,
		})
		if node.Annotations[clusterstate.OrderAnnotation] != order {
			changes[clusterstate.OrderAnnotation] = &order
		}
	} else if node.Annotations[clusterstate.OrderAnnotation] != "" {
		changes[clusterstate.OrderAnnotation] = nil
	}
	switch closed := turn.Step == clusterstate.StepDrain || turn.Step == clusterstate.StepReboot; {
	case closed && !node.Spec.Unschedulable:
		changes[clusterstate.CordonAnnotation], patch.Spec.Unschedulable = new("true"), new(true)
	case !closed && node.Annotations[clusterstate.CordonAnnotation] != "":
		changes[clusterstate.CordonAnnotation], patch.Spec.Unschedulable = nil, new(false)
	}
	patch.Metadata.ResourceVersion, patch.Metadata.Annotations = node.ResourceVersion, changes
	return patch, len(changes) > 0
}
