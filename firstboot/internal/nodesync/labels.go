package nodesync

import (
	"context"
	"maps"
	"slices"
	"strings"

	"imgbuild/firstboot/internal/kubeapi"
	"imgbuild/internal/api/clusterstate"
)

// OwnedLabelsAnnotation lists the label keys that the agent has set. It is on the Node because
// a live machine remembers nothing.
const OwnedLabelsAnnotation = "imgbuild/owned-labels"

func (s *Session) syncLabels(ctx context.Context, node *kubeapi.Node) error {
	wanted := s.Node.Labels()
	if seenByController(node) {
		wanted[clusterstate.AddOnsLabel] = "true"
		if !s.Node.IsLive() {
			wanted[clusterstate.VolumesLabel] = "true"
		}
	}
	change := labelChange(node, wanted)
	if len(change.Labels)+len(change.Annotations) == 0 {
		return nil
	}
	return s.client.PatchNode(ctx, s.Node.State.Name, change)
}

// labelChange adds and changes the wanted labels, and removes only those that it once set.
// It leaves alone those that the controller sets.
func labelChange(node *kubeapi.Node, wanted map[string]string) kubeapi.Metadata {
	change := kubeapi.Metadata{Labels: map[string]*string{}}
	theirs := append(strings.Split(node.Metadata.Annotations[clusterstate.InventoryLabelsAnnotation], ","), clusterstate.PoolLabel)
	maps.DeleteFunc(wanted, func(key, _ string) bool { return slices.Contains(theirs, key) })
	recorded := node.Metadata.Annotations[OwnedLabelsAnnotation]
	for key := range strings.SplitSeq(recorded, ",") {
		_, present := node.Metadata.Labels[key]
		if _, keep := wanted[key]; present && !keep && !slices.Contains(theirs, key) {
			change.Labels[key] = nil
		}
	}
	for key, value := range wanted {
		if current, present := node.Metadata.Labels[key]; !present || current != value {
			change.Labels[key] = &value
		}
	}
	if owned := strings.Join(slices.Sorted(maps.Keys(wanted)), ","); owned != recorded {
		change.Annotations = map[string]*string{OwnedLabelsAnnotation: &owned}
	}
	return change
}
