package manifest

import (
	"encoding/json"
	"path"
	"slices"
	"strings"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"imgbuild/internal/text/problem"
)

// metaPlugins write CNI configs, but keep the built-in network as the pods' first.
var metaPlugins = []string{"multus", "whereabouts"}

// workload is the part of an object that tells a network add-on.
type workload struct {
	metav1.TypeMeta
	Spec struct{ Template corev1.PodTemplateSpec }
}

// CheckNoNetworkAddOn refuses the objects that would install a pod network beside the built-in one.
func (s *Set) CheckNoNetworkAddOn() error {
	var problems problem.List
	for _, o := range s.objects {
		if o.kind != "DaemonSet" && o.kind != "Installation" {
			continue
		}
		var parsed workload
		_ = json.Unmarshal(o.text, &parsed) // The API server reports a malformed one.
		if parsed.installsNetwork() {
			problems.Add(o.at(problem.New(o.String()+" installs a CNI config, which conflicts with the built-in pod network",
				`for a whole pod network, set plugin = "none" under [network] in cluster.toml; `+
					"for a service mesh's plugin, which needs such a network, use the mesh's init containers in its place")))
		}
	}
	return problems.Err()
}

func (w workload) installsNetwork() bool {
	// Calico's operator makes the DaemonSet from this object.
	if w.Kind == "Installation" && strings.HasPrefix(w.APIVersion, "operator.tigera.io/") {
		return true
	}
	if w.Kind != "DaemonSet" {
		return false
	}
	pod := w.Spec.Template.Spec
	for _, container := range slices.Concat(pod.InitContainers, pod.Containers) {
		isMeta := slices.ContainsFunc(metaPlugins, func(name string) bool { return strings.Contains(container.Image, name) })
		for _, mount := range container.VolumeMounts {
			if !isMeta && !mount.ReadOnly && isCNIConfigVolume(pod, mount.Name) {
				return true
			}
		}
	}
	return false
}

func isCNIConfigVolume(pod corev1.PodSpec, name string) bool {
	return slices.ContainsFunc(pod.Volumes, func(volume corev1.Volume) bool {
		return volume.Name == name && volume.HostPath != nil &&
			slices.Contains([]string{"/etc/cni", "/etc/cni/net.d"}, path.Clean(volume.HostPath.Path))
	})
}
