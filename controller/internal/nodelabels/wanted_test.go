package nodelabels

import (
	"fmt"
	"maps"
	"math/rand/v2"
	"slices"
	"testing"

	corev1 "k8s.io/api/core/v1"

	"imgbuild/internal/api/clusterspec"
	"imgbuild/internal/api/clusterstate"
	"imgbuild/internal/kube/label"
	"imgbuild/pkg/nodeconfig"
)

const storageRole = "node-role.kubernetes.io/storage"

// settle does to node what the API server would do with the patch.
func settle(t *testing.T, node *corev1.Node, w wanted, before clusterstate.Given) {
	t.Helper()
	patch, _ := w.patch(node, before)
	merge := func(into map[string]string, changes map[string]*string) map[string]string {
		merged := map[string]string{}
		maps.Copy(merged, into)
		for key, value := range changes {
			delete(merged, key)
			if value != nil {
				merged[key] = *value
			}
		}
		return merged
	}
	node.Labels, node.Annotations = merge(node.Labels, patch.Metadata.Labels), merge(node.Annotations, patch.Metadata.Annotations)
	if patch.Spec.Taints != nil {
		node.Spec.Taints = *patch.Spec.Taints
	}
	if again, needed := w.patch(node, w.given); needed {
		t.Fatalf("a settled Node is patched again: %+v", again)
	}
}

func TestRestrictedLabelsNeedAnOperatorsWord(t *testing.T) {
	row := clusterspec.Row{Labels: map[string]string{storageRole: "", "rack": "r1"}}
	for admission, wantRole := range map[clusterstate.Admission]bool{
		clusterstate.ByFleetKey: false, clusterstate.ByToken: false, clusterstate.ByNamedToken: true, clusterstate.ByApproval: true,
	} {
		var node corev1.Node
		settle(t, &node, want(clusterspec.Spec{}, clusterstate.Machine{Role: nodeconfig.Worker, AdmittedBy: admission}, row, "1"), clusterstate.Given{})
		_, hasRole := node.Labels[storageRole]
		if _, isWorker := node.Labels[label.WorkerRole]; hasRole != wantRole || !isWorker || node.Labels["rack"] != "r1" {
			t.Errorf("by %s the labels are %v", admission, node.Labels)
		}
	}
}

func TestSchedulableGoesBothWays(t *testing.T) {
	var node corev1.Node
	for _, schedulable := range []bool{false, true, false} {
		machine := clusterstate.Machine{Role: nodeconfig.ControlPlane, AdmittedBy: clusterstate.ByCAKey}
		settle(t, &node, want(clusterspec.Spec{Schedulable: schedulable}, machine, clusterspec.Row{}, "1"), clusterstate.Given{})
		_, isWorker := node.Labels[label.WorkerRole]
		if _, isControlPlane := node.Labels[label.ControlPlaneRole]; !isControlPlane || isWorker != schedulable || (len(node.Spec.Taints) == 0) != schedulable {
			t.Errorf("with schedulable %t the Node has %v and %v", schedulable, node.Labels, node.Spec.Taints)
		}
	}
}

func TestNodeFollowsEveryEditOfItsRow(t *testing.T) {
	random := rand.New(rand.NewPCG(1, 2))
	foreign := corev1.Taint{Key: "admins", Effect: corev1.TaintEffectNoExecute}
	node := corev1.Node{Spec: corev1.NodeSpec{Taints: []corev1.Taint{foreign}}}
	node.Labels = map[string]string{"admins": "mine"}
	var before clusterstate.Given
	for range 500 {
		row := clusterspec.Row{Labels: map[string]string{}}
		wantTaints := []corev1.Taint{foreign}
		for _, key := range []string{"a", "b", storageRole} {
			if value := fmt.Sprint(random.IntN(2)); random.IntN(2) == 0 {
				row.Labels[key] = value
			} else if effect := []string{"NoSchedule", "NoExecute", ""}[random.IntN(3)]; effect != "" {
				row.Taints = append(row.Taints, nodeconfig.Taint{Key: key, Value: value, Effect: effect})
				wantTaints = append(wantTaints, corev1.Taint{Key: key, Value: value, Effect: corev1.TaintEffect(effect)})
			}
		}
		w := want(clusterspec.Spec{}, clusterstate.Machine{Role: nodeconfig.Worker, AdmittedBy: clusterstate.ByApproval}, row, "1")
		settle(t, &node, w, before)
		before = w.given

		wantLabels := map[string]string{"admins": "mine", label.WorkerRole: "", clusterstate.PoolLabel: "worker"}
		maps.Copy(wantLabels, row.Labels)
		missing := slices.ContainsFunc(wantTaints, func(taint corev1.Taint) bool { return !slices.Contains(node.Spec.Taints, taint) })
		if !maps.Equal(node.Labels, wantLabels) || missing || len(node.Spec.Taints) != len(wantTaints) {
			t.Fatalf("the row %+v left %v and %v", row, node.Labels, node.Spec.Taints)
		}
	}
}
