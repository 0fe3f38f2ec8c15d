package removal

import (
	"strings"
	"testing"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"imgbuild/internal/testutil/draintest"
	"imgbuild/pkg/internal/cluster/client"
)

func podWith(kind string, source corev1.VolumeSource, readOnly bool) corev1.Pod {
	pod := draintest.Pod("app", "w1", kind)
	pod.Spec.Volumes = []corev1.Volume{{Name: "v", VolumeSource: source}}
	pod.Spec.Containers = []corev1.Container{{VolumeMounts: []corev1.VolumeMount{{Name: "v", ReadOnly: readOnly}}}}
	return pod
}

func hostPath(path string) corev1.VolumeSource {
	return corev1.VolumeSource{HostPath: &corev1.HostPathVolumeSource{Path: path}}
}

func csiVolume(key, value string) corev1.PersistentVolume {
	volume := draintest.Volume("data", key, value)
	volume.Spec.PersistentVolumeSource = corev1.PersistentVolumeSource{CSI: &corev1.CSIPersistentVolumeSource{}}
	return volume
}

func TestWhatKeepsAMachine(t *testing.T) {
	const pods, volumes = "give --force", "give --delete-local-volumes"
	server := draintest.Start(t)
	server.Nodes = []corev1.Node{draintest.Node("w1", corev1.ConditionTrue, metav1.Now())}
	server.Nodes[0].Labels["zone"] = "a"
	api, err := client.ConnectDirectly(server.Kubeconfig(t))
	if err != nil {
		t.Fatal(err)
	}
	finished, terminating := draintest.Pod("app", "w1", ""), draintest.Pod("app", "w1", "")
	finished.Status.Phase, terminating.DeletionTimestamp = corev1.PodSucceeded, new(metav1.Now())
	scratch := corev1.VolumeSource{EmptyDir: &corev1.EmptyDirVolumeSource{}}
	claim := corev1.VolumeSource{PersistentVolumeClaim: &corev1.PersistentVolumeClaimVolumeSource{ClaimName: "db"}}
	shutDown := podWith("ReplicaSet", hostPath("/var/db"), false)
	shutDown.Status.Phase = corev1.PodFailed
	var unpinned corev1.PersistentVolume
	unpinned.Spec.HostPath, unpinned.Spec.ClaimRef = hostPath("/srv").HostPath, &corev1.ObjectReference{Namespace: "default", Name: "db"}

	for name, test := range map[string]struct {
		pod    corev1.Pod
		volume corev1.PersistentVolume
		failed bool
		want   string
	}{
		"a pod of a controller":         {pod: draintest.Pod("app", "w1", "ReplicaSet")},
		"a bare pod":                    {pod: draintest.Pod("app", "w1", ""), want: pods},
		"a bare pod, failed":            {pod: draintest.Pod("app", "w1", ""), failed: true, want: pods},
		"a finished pod":                {pod: finished},
		"a terminating pod":             {pod: terminating},
		"an emptyDir":                   {pod: podWith("ReplicaSet", scratch, false), want: pods},
		"an emptyDir, failed":           {pod: podWith("ReplicaSet", scratch, false), failed: true},
		"a DaemonSet's emptyDir":        {pod: podWith("DaemonSet", scratch, false)},
		"a hostPath":                    {pod: podWith("ReplicaSet", hostPath("/var/db"), false), failed: true, want: volumes},
		"a hostPath, after a shutdown":  {pod: shutDown, failed: true, want: volumes},
		"a read-only hostPath":          {pod: podWith("ReplicaSet", hostPath("/var/db"), true)},
		"a hostPath of the system":      {pod: podWith("ReplicaSet", hostPath("/run/containerd/"), false)},
		"a local volume":                {volume: draintest.Volume("data", corev1.LabelHostname, "w1"), want: volumes},
		"a local volume by a label":     {volume: draintest.Volume("data", "zone", "a"), want: volumes},
		"another node's volume":         {volume: draintest.Volume("data", corev1.LabelHostname, "w2")},
		"a driver's local volume":       {volume: csiVolume("topology.example.com/node", "w1"), want: volumes},
		"a zone's disk":                 {volume: csiVolume("zone", "a")},
		"a claim on a hostPath volume":  {pod: podWith("StatefulSet", claim, false), volume: unpinned, want: volumes},
		"a hostPath volume of no pod's": {volume: unpinned},
	} {
		server.Pods, server.Volumes = []corev1.Pod{test.pod}, []corev1.PersistentVolume{test.volume}
		removal := Removal{Node: "w1", Failed: test.failed}
		if err := removal.Check(t.Context(), api.Kube()); (err == nil) != (test.want == "") || err != nil && !strings.HasSuffix(err.Error(), test.want) {
			t.Errorf("%s gives %v, want %q", name, err, test.want)
		}
		removal.Allow = Allow{Pods: test.want == pods, Volumes: test.want == volumes}
		if err := removal.Check(t.Context(), api.Kube()); err != nil {
			t.Errorf("%s, allowed, gives %v", name, err)
		}
	}
}
