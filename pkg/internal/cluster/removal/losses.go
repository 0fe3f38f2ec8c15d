package removal

import (
	"context"
	"fmt"
	"path"
	"slices"
	"strings"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"imgbuild/internal/kube/drain"
	"imgbuild/internal/kube/kubeclient"
)

// Allow says what the user has agreed to lose with a machine.
type Allow struct {
	// Pods covers pods without a controller, and the files in emptyDir volumes.
	Pods bool
	// Volumes covers the volumes on the machine's own disk.
	Volumes bool
}

// LossError names what would be lost with a machine, and the flags that allow it.
type LossError struct {
	node          string
	pods, volumes []string
}

func (e *LossError) Error() string {
	var flags []string
	if len(e.pods) > 0 {
		flags = append(flags, "--force")
	}
	if len(e.volumes) > 0 {
		flags = append(flags, "--delete-local-volumes")
	}
	return fmt.Sprintf("%s is kept, as this would be lost with it: %s: move or delete that first, or give %s",
		e.node, strings.Join(slices.Concat(e.volumes, e.pods), ", "), strings.Join(flags, " and "))
}

type pod struct {
	drain.Pod
	Spec corev1.PodSpec `json:"spec"`
}

// Check returns a *LossError if removing the machine would lose more than is allowed.
func (r Removal) Check(ctx context.Context, kube *kubeclient.Client) error {
	pods, err := drain.List[pod](ctx, kube.REST(), r.Node)
	if err != nil {
		return err
	}
	losses := &LossError{node: r.Node}
	if !r.Allow.Pods {
		losses.pods = lostPods(pods, r.Failed)
	}
	if !r.Allow.Volumes {
		if losses.volumes, err = r.localVolumes(ctx, kube, pods); err != nil {
			return err
		}
	}
	if len(losses.pods)+len(losses.volumes) > 0 {
		return losses
	}
	return nil
}

// Volumes names those on a node's own disk.
func Volumes(ctx context.Context, kube *kubeclient.Client, node string) ([]string, error) {
	pods, err := drain.List[pod](ctx, kube.REST(), node)
	if err != nil {
		return nil, err
	}
	return Removal{Node: node}.localVolumes(ctx, kube, pods)
}

// KeptFor returns the error for a node that has these volumes, or nil if there are none.
func KeptFor(node string, volumes []string) error {
	if len(volumes) == 0 {
		return nil
	}
	return &LossError{node: node, volumes: volumes}
}

// lostPods names what kubectl drain stops for. The cluster itself evicts the pods of a failed machine, so their
// emptyDir volumes cannot be saved.
func lostPods(pods []pod, failed bool) (lost []string) {
	onDisk := func(v corev1.Volume) bool {
		return v.EmptyDir != nil && v.EmptyDir.Medium == corev1.StorageMediumDefault
	}
	for _, p := range pods {
		switch {
		case p.Ignored() || p.Terminating():
		case !p.HasController():
			lost = append(lost, fmt.Sprintf("the pod %s (it has no controller)", p))
		case !failed && slices.ContainsFunc(p.Spec.Volumes, onDisk):
			lost = append(lost, fmt.Sprintf("the emptyDir of the pod %s", p))
		}
	}
	return lost
}

func (r Removal) localVolumes(ctx context.Context, kube *kubeclient.Client, pods []pod) (local []string, err error) {
	node, err := kube.Nodes().Get(ctx, r.Node, metav1.GetOptions{})
	if kubeclient.IgnoreNotFound(err) != nil {
		return nil, err
	}
	// A cluster that was restored or founded anew may have forgotten the machine's volumes too.
	if err != nil && r.MayHaveJoined {
		local = append(local, "any volumes on its disk (the cluster no longer has its Node, and so cannot list them)")
	}
	volumes, err := kube.Volumes().List(ctx, metav1.ListOptions{})
	if err != nil {
		return nil, err
	}
	for _, volume := range volumes.Items {
		if !isPinned(volume, r.Node, node.Labels) && !isUsedOnHost(volume, pods) {
			continue
		}
		text := "the volume " + volume.Name
		if claim := volume.Spec.ClaimRef; claim != nil {
			text += fmt.Sprintf(" (claim %s/%s)", claim.Namespace, claim.Name)
		}
		local = append(local, text)
	}
	for _, p := range pods {
		for _, volume := range p.Spec.Volumes {
			// A finished pod counts: its files are still there, and a shutdown finishes every pod.
			if !p.BelongsToNode() && volume.HostPath != nil && holdsData(*volume.HostPath) && p.writesTo(volume.Name) {
				local = append(local, fmt.Sprintf("the hostPath %s of the pod %s", volume.HostPath.Path, p))
			}
		}
	}
	return local, nil
}

// isPinned reports whether a volume's node affinity puts it on this node's disk. Drivers of local storage use keys of
// their own, with the node's name as the value. A zone's disk is selected by a label too, and outlasts the node.
func isPinned(volume corev1.PersistentVolume, node string, labels map[string]string) bool {
	affinity := volume.Spec.NodeAffinity
	if affinity == nil || affinity.Required == nil {
		return false
	}
	onHost := volume.Spec.Local != nil || volume.Spec.HostPath != nil
	selects := func(r corev1.NodeSelectorRequirement) bool {
		value, labelled := labels[r.Key]
		switch r.Operator {
		case corev1.NodeSelectorOpIn:
			return slices.Equal(r.Values, []string{node}) ||
				onHost && (slices.Contains(r.Values, node) || labelled && slices.Contains(r.Values, value))
		case corev1.NodeSelectorOpExists:
			return onHost && labelled
		}
		return false
	}
	return slices.ContainsFunc(affinity.Required.NodeSelectorTerms, func(term corev1.NodeSelectorTerm) bool {
		return slices.ContainsFunc(slices.Concat(term.MatchExpressions, term.MatchFields), selects)
	})
}

// isUsedOnHost finds a hostPath volume without an affinity, which is wherever its pod runs.
func isUsedOnHost(volume corev1.PersistentVolume, pods []pod) bool {
	claim := volume.Spec.ClaimRef
	if volume.Spec.HostPath == nil || claim == nil {
		return false
	}
	return slices.ContainsFunc(pods, func(p pod) bool {
		return p.Metadata.Namespace == claim.Namespace && slices.ContainsFunc(p.Spec.Volumes, func(v corev1.Volume) bool {
			return v.PersistentVolumeClaim != nil && v.PersistentVolumeClaim.ClaimName == claim.Name
		})
	})
}

// systemDirs hold the node's own files, and none of an application's.
var systemDirs = []string{"/dev", "/etc", "/lib", "/proc", "/run", "/sys", "/usr", "/var/lib/kubelet", "/var/log", "/var/run"}

func holdsData(volume corev1.HostPathVolumeSource) bool {
	if volume.Type != nil && *volume.Type == corev1.HostPathSocket {
		return false
	}
	dir := path.Clean(volume.Path) + "/"
	return !slices.ContainsFunc(systemDirs, func(system string) bool { return strings.HasPrefix(dir, system+"/") })
}

func (p pod) writesTo(volume string) bool {
	return slices.ContainsFunc(slices.Concat(p.Spec.InitContainers, p.Spec.Containers), func(c corev1.Container) bool {
		return slices.ContainsFunc(c.VolumeMounts, func(m corev1.VolumeMount) bool { return m.Name == volume && !m.ReadOnly })
	})
}
