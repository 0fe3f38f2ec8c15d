package agent

import (
	"context"
	"maps"
	"slices"
	"strings"

	"imgbuild/firstboot/internal/host/hardware"
	"imgbuild/firstboot/internal/kubeapi"
	"imgbuild/internal/api/clusterstate"
	"imgbuild/internal/kube/label"
	"imgbuild/internal/text/problem"
)

// ownedAnnotation lists the label keys that the agent has set. It is on the Node because
// a live machine remembers nothing.
const ownedAnnotation = "imgbuild/owned-labels"

func (a *agent) readBootLabels() map[string]string {
	labels := hardware.Labels(a.root)
	labels[label.ImagePrefix+"role"] = string(a.image.Role)
	if release := hardware.LabelValue(a.image.Release); release != "" {
		labels[label.ImagePrefix+"version"] = release
	}
	for key, value := range a.config.Labels {
		// The builder checks these, but the file can be edited, and one bad label stops the kubelet.
		if err := label.CheckCustom(key, value); err != nil {
			a.report.Notice("label "+key+" is left out", err)
		} else {
			labels[key] = value
		}
	}
	return labels
}

// labels returns all that the Node should have. A stick's win over the blueprint's.
func (a *agent) labels() map[string]string {
	labels := maps.Clone(a.bootLabels)
	maps.Copy(labels, a.state.Stick.Labels)
	return labels
}

// takeStickLabels lets a stick relabel a joined node. Its name and taints come too late.
func (a *agent) takeStickLabels() {
	var err error
	switch offer := a.stickProfile(a.policy()); {
	case offer == nil:
	case offer.Profile.Name != "" && offer.Profile.Name != a.state.Name:
		err = problem.Errorf("it is for %s, and this node has joined as %s", offer.Profile.Name, a.state.Name).
			WithRemedy("remove the name to apply its labels here")
	default:
		a.state.Stick.Labels = offer.Profile.Labels
		err = a.state.Save(a.root)
	}
	a.report.Notice("node.toml", err)
}

func (a *agent) syncLabels(ctx context.Context, node *kubeapi.Node) error {
	change := labelChange(node, a.labels())
	if len(change.Labels)+len(change.Annotations) == 0 {
		return nil
	}
	return a.member.client.PatchNode(ctx, a.state.Name, change)
}

// labelChange adds and changes the wanted labels, and removes only those that it once set.
// It leaves alone those that the controller sets.
func labelChange(node *kubeapi.Node, wanted map[string]string) kubeapi.Metadata {
	change := kubeapi.Metadata{Labels: map[string]*string{}}
	theirs := append(strings.Split(node.Metadata.Annotations[clusterstate.InventoryLabelsAnnotation], ","), clusterstate.PoolLabel)
	maps.DeleteFunc(wanted, func(key, _ string) bool { return slices.Contains(theirs, key) })
	recorded := node.Metadata.Annotations[ownedAnnotation]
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
		change.Annotations = map[string]*string{ownedAnnotation: &owned}
	}
	return change
}
