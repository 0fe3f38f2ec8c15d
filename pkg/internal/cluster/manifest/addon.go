package manifest

import (
	"encoding/json"
	"fmt"
	"path"
	"path/filepath"
	"slices"
	"strings"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"imgbuild/internal/api/clusterspec"
	"imgbuild/internal/text/problem"
)

// metaPlugins write CNI configs, but keep the built-in network as the pods' first.
var metaPlugins = []string{"multus", "whereabouts"}

// workload is the part of an object that tells a network add-on.
type workload struct {
	metav1.TypeMeta
	Metadata struct{ Name string }
	Spec     struct{ Template corev1.PodTemplateSpec }
}

// CheckNoNetworkAddOn refuses the objects that would install a pod network beside the built-in one.
// dir is where the manifests were read from.
func CheckNoNetworkAddOn(dir string, manifests []clusterspec.Manifest) error {
	var problems problem.List
	for _, manifest := range manifests {
		for _, text := range manifest.Objects {
			var object workload
			_ = json.Unmarshal(text, &object) // Other kinds have another spec.
			if object.installsNetwork() {
				problems.Add(problem.Problem{
					File:  filepath.Join(dir, manifest.File),
					Cause: fmt.Sprintf("the %s %.300q installs a CNI config, which conflicts with the built-in pod network", object.Kind, object.Metadata.Name),
					Remedy: `for a whole pod network, set plugin = "none" under [network] in cluster.toml; ` +
						"for a service mesh's plugin, which needs such a network, use the mesh's init containers in its place",
				})
			}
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
