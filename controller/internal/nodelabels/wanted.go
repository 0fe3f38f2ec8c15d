package nodelabels

import (
	"cmp"
	"maps"
	"slices"
	"strings"

	corev1 "k8s.io/api/core/v1"

	"imgbuild/internal/api/clusterspec"
	"imgbuild/internal/api/clusterstate"
	"imgbuild/internal/kube/label"
	"imgbuild/pkg/nodeconfig"
)

var controlPlaneTaint = nodeconfig.Taint{Key: label.ControlPlaneRole, Effect: string(corev1.TaintEffectNoSchedule)}

// wanted is the controller's part of a Node.
type wanted struct {
	labels, annotations map[string]string
	taints              []nodeconfig.Taint
	// given is the part that comes from the row.
	given clusterstate.Given
	// former is what an earlier state may have left, and goes unless it is still wanted.
	former clusterstate.Given
}

func want(spec clusterspec.Spec, machine clusterstate.Machine, row clusterspec.Row, settingsVersion string) wanted {
	w := wanted{labels: map[string]string{}, taints: slices.Clone(row.Taints)}
	for key, value := range row.Labels {
		if !label.Restricted(key) || machine.AdmittedBy.Vouched() {
			w.labels[key] = value
		}
	}
	w.given = clusterstate.Given{Version: clusterstate.Version, Labels: slices.Sorted(maps.Keys(w.labels)), Taints: row.Taints}
	w.annotations = map[string]string{
		clusterstate.SettingsAnnotation:        settingsVersion,
		clusterstate.InventoryLabelsAnnotation: strings.Join(w.given.Labels, ","),
		clusterstate.AddressAnnotation:         "",
	}
	var others []string
	for _, prefix := range spec.Move.Addresses[row.Name] {
		others = append(others, prefix.String())
	}
	w.annotations[clusterstate.OtherAddressesAnnotation] = strings.Join(others, ",")
	if row.Address.IsValid() {
		w.annotations[clusterstate.AddressAnnotation] = row.Address.String()
	}

	w.labels[clusterstate.PoolLabel] = cmp.Or(row.Pool, string(machine.Role))
	if _, fromRow := w.labels[label.WorkerRole]; !fromRow && (machine.Role != nodeconfig.ControlPlane || spec.Schedulable) {
		w.labels[label.WorkerRole] = ""
	}
	if machine.Role != nodeconfig.ControlPlane {
		w.former.Labels = []string{label.ControlPlaneRole}
		return w
	}
	w.labels[label.ControlPlaneRole] = ""
	w.former = clusterstate.Given{Labels: []string{label.WorkerRole, corev1.LabelNodeExcludeBalancers}, Taints: []nodeconfig.Taint{controlPlaneTaint}}
	if !spec.Schedulable {
		w.labels[corev1.LabelNodeExcludeBalancers] = ""
		w.taints = append(w.taints, controlPlaneTaint)
	}
	return w
}

// nodePatch is a JSON merge patch. A nil value removes its key.
type nodePatch struct {
	Metadata struct {
		ResourceVersion string             `json:"resourceVersion"`
		Labels          map[string]*string `json:"labels,omitempty"`
		Annotations     map[string]*string `json:"annotations,omitempty"`
	} `json:"metadata"`
	Spec struct {
		Taints *[]corev1.Taint `json:"taints,omitempty"`
	} `json:"spec,omitzero"`
}

// patch returns what node lacks, given what its row gave it before. Labels and taints that
// others have set stay.
func (w wanted) patch(node *corev1.Node, before clusterstate.Given) (patch nodePatch, needed bool) {
	former := union(before, w.former)
	labels, annotations := map[string]*string{}, map[string]*string{}
	for _, key := range former.Labels {
		if _, present := node.Labels[key]; present {
			labels[key] = nil
		}
	}
	for key, value := range w.labels {
		if current, present := node.Labels[key]; present && current == value {
			delete(labels, key)
		} else {
			labels[key] = &value
		}
	}
	for key, value := range w.annotations {
		switch {
		case node.Annotations[key] == value:
		case value == "":
			annotations[key] = nil
		default:
			annotations[key] = &value
		}
	}
	patch.Metadata.ResourceVersion, patch.Metadata.Labels, patch.Metadata.Annotations = node.ResourceVersion, labels, annotations
	if taints := w.taintsOf(node, former.Taints); !slices.Equal(taints, node.Spec.Taints) {
		patch.Spec.Taints = &taints
	}
	return patch, len(labels)+len(annotations) > 0 || patch.Spec.Taints != nil
}

func (w wanted) taintsOf(node *corev1.Node, former []nodeconfig.Taint) []corev1.Taint {
	taints := slices.DeleteFunc(slices.Clone(node.Spec.Taints), func(t corev1.Taint) bool {
		return slices.ContainsFunc(former, isLike(t)) && !slices.ContainsFunc(w.taints, isLike(t))
	})
	for _, taint := range w.taints {
		if i := slices.IndexFunc(taints, func(t corev1.Taint) bool { return isLike(t)(taint) }); i >= 0 {
			taints[i].Value = taint.Value
		} else {
			taints = append(taints, corev1.Taint{Key: taint.Key, Value: taint.Value, Effect: corev1.TaintEffect(taint.Effect)})
		}
	}
	return taints
}

// isLike goes by key and effect, which a Node may have only once together.
func isLike(t corev1.Taint) func(nodeconfig.Taint) bool {
	return func(other nodeconfig.Taint) bool { return other.Key == t.Key && other.Effect == string(t.Effect) }
}

// union returns a, and then what only b has.
func union(a, b clusterstate.Given) clusterstate.Given {
	return clusterstate.Given{Version: clusterstate.Version, Labels: withNew(a.Labels, b.Labels), Taints: withNew(a.Taints, b.Taints)}
}

func withNew[T comparable](have, more []T) []T {
	return slices.Concat(have, slices.DeleteFunc(slices.Clone(more), func(item T) bool { return slices.Contains(have, item) }))
}
