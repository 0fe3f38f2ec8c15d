//go:build integration

package lab

import (
	"encoding/json"
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"testing"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/resource"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"imgbuild/ci/internal/kube"
	"imgbuild/internal/testutil/draintest"
)

const (
	siteButane = "variant: fcos\nversion: 1.5.0\nstorage: {files: [{path: /etc/site, append: [{inline: once}]}]}\n"
	// pinnedPods come back to their node after each eviction.
	pinnedPods = `{"metadata": {"name": "pinned"}, "spec": {"selector": {"matchLabels": {"app": "pinned"}}, "template": {
		"metadata": {"labels": {"app": "pinned"}}, "spec": {"nodeName": "worker-2", "containers": [
			{"name": "pause", "image": "localhost/imgbuild/pause:3.10.1", "imagePullPolicy": "Never"}]}}}}`
	siteBlueprint = "[node.labels]\nfrom = 'blueprint'\n"
)

func siteFlags(t testing.TB) string {
	return fmt.Sprintf(" --butane %s --blueprint %s --label rack=r1", writeTemp(t, "site.bu", siteButane), writeTemp(t, "site.toml", siteBlueprint))
}

func (h *host) wantSite(t testing.TB, api *kube.Client, node string) {
	t.Helper()
	api.WaitNode(t, node, kube.Labelled(map[string]string{"from": "blueprint", "rack": "r1"}))
	if got := h.run(t, "lab ssh --name "+labName+" "+node+" -- hostname; cat /etc/site"); got != node+"\nonce" {
		t.Errorf("%s says %q", node, got)
	}
}

func TestNamespaceLab(t *testing.T) {
	h, lab := newHost(t, "iso"), " --name "+labName
	h.tidy(t, labName)
	h.refused(t, "lab up --provider=namespace --butane missing.bu"+lab, "missing.bu")
	h.wantNoTraces(t)

	h.killAt(t, "lab up --provider=namespace --workers 1"+siteFlags(t)+lab, "worker-1: making it")
	h.run(t, "lab up"+lab, "cp-1: Ready", "worker-1: Ready")
	status := h.status(t, labName)
	api := h.wantReady(t, status.Kubeconfig, "cp-1", "worker-1")
	h.wantSite(t, api, "worker-1")
	h.refused(t, "lab up --controlplanes 3"+lab, "--controlplanes", "lab down")

	t.Run("a failed lab of another name gathers, and goes alone", func(t *testing.T) {
		other := labName + "-b"
		h.tidy(t, other)
		said := h.refused(t, "lab up --provider=namespace --workers 0 --timeout 1ms --name "+other, "not all nodes were Ready")
		words := strings.Fields(said)
		names, _ := unpack(t, words[len(words)-1])
		wantPhrases(t, names, "machines/cp-1/console.log")
		if h.status(t, other).Nodes[0].Address == status.Nodes[0].Address {
			t.Error("the two labs share a network")
		}
		h.run(t, "lab down --name "+other, "Removed")
		h.wantReady(t, status.Kubeconfig, "cp-1", "worker-1")
	})
	t.Run("scale", func(t *testing.T) {
		h.run(t, "lab scale --workers 2"+lab)
		h.wantReady(t, status.Kubeconfig, "cp-1", "worker-1", "worker-2")
		pod := api.RunPod(t, "worker-2")
		must(t, api.Create("/apis/apps/v1/namespaces/default/replicasets", json.RawMessage(pinnedPods)))
		volume := draintest.Volume("orders", corev1.LabelHostname, "worker-2")
		volume.Spec.AccessModes = []corev1.PersistentVolumeAccessMode{corev1.ReadWriteOnce}
		volume.Spec.Capacity = corev1.ResourceList{corev1.ResourceStorage: resource.MustParse("1Gi")}
		must(t, api.Create("/api/v1/persistentvolumes", volume))
		h.refused(t, "lab scale --workers 1"+lab, "the pod default/"+pod.Name, "the volume orders")
		h.refused(t, "lab scale --workers 1 --force"+lab, "give --delete-local-volumes")
		if len(h.status(t, labName).Nodes) != 3 || api.WaitNode(t, "worker-2").Spec.Unschedulable {
			t.Error("a refusal has changed the lab")
		}
		h.run(t, "lab scale --workers 1 --force --delete-local-volumes"+lab, "draining")
		h.wantReady(t, status.Kubeconfig, "cp-1", "worker-1")
		if api.Get("/api/v1/namespaces/default/pods/"+pod.Name, &pod) == nil {
			t.Error("its pod was not evicted")
		}
		must(t, api.Delete("/apis/apps/v1/namespaces/default/replicasets/pinned"))
	})
	t.Run("gather", func(t *testing.T) {
		const password = "correct-horse"
		must(t, api.Create("/api/v1/namespaces/default/secrets",
			corev1.Secret{ObjectMeta: metav1.ObjectMeta{Name: "login"}, StringData: map[string]string{"word": password}}))
		h.run(t, "lab ssh worker-1"+lab+" -- echo careless "+password+" | systemd-cat")
		archive := filepath.Join(t.TempDir(), "evidence.tar.gz")
		h.run(t, "lab gather -o "+archive+lab)
		names, content := unpack(t, archive)
		wantPhrases(t, names, "machines/worker-1/console.log", "machines/worker-1/journal.log", "api/events.json", "api/csrs.json", "etcd-cp-1/etcd.log")
		if !strings.Contains(content, "careless [removed]") || strings.Contains(content, password) {
			t.Error("the Secret's value is in it, or the line that had it is not")
		}
	})

	// Its tags are enough.
	must(t, os.Remove(filepath.Join(filepath.Dir(status.Cluster), "lab.json")))
	if h.traces(t) == "" {
		t.Fatal("a lab that runs shows no trace")
	}
	h.run(t, "lab down"+lab, "Removed")
	h.wantNoTraces(t)
	h.run(t, "lab down"+lab, "There is no lab")
}
