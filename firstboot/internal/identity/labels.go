package identity

import (
	"maps"

	"imgbuild/firstboot/internal/host/hardware"
	"imgbuild/internal/kube/label"
)

func (n *Node) readBootLabels() map[string]string {
	labels := hardware.Labels(n.Root)
	labels[label.ImagePrefix+"role"] = string(n.Image.Role)
	if release := hardware.LabelValue(n.Image.Release); release != "" {
		labels[label.ImagePrefix+"version"] = release
	}
	for key, value := range n.Config.Labels {
		// The builder checks these, but the file can be edited, and one bad label stops the kubelet.
		if err := label.CheckCustom(key, value); err != nil {
			n.Report.Notice("label "+key+" is left out", err)
		} else {
			labels[key] = value
		}
	}
	return labels
}

// Labels returns all the labels that the Node should have. A stick's win over the blueprint's.
func (n *Node) Labels() map[string]string {
	labels := maps.Clone(n.bootLabels)
	maps.Copy(labels, n.State.Stick.Labels)
	return labels
}
