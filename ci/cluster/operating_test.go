//go:build integration && e2e

package cluster

import (
	"crypto/tls"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"testing"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"imgbuild/ci/internal/kube"
	"imgbuild/ci/internal/need"
	"imgbuild/ci/internal/nsnode"
)

const (
	// The guest has no credential. The box has the fleet key, and joins before it has a row.
	guestName, guestSerial = "guest", "GUEST-SN-4"
	boxName, boxSerial     = "box-51", "BOX-SN-51"

	storageRole, ingressRole = "node-role.kubernetes.io/storage", "node-role.kubernetes.io/ingress"
	shopSettings             = "/api/v1/namespaces/shop/configmaps/settings"
	shopPassword             = "correct-horse"
	shopManifest             = `
{apiVersion: v1, kind: ConfigMap, metadata: {name: settings, namespace: shop}, data: {open: "9-17"}}
---
{apiVersion: v1, kind: Secret, metadata: {name: login, namespace: shop}, stringData: {password: ` + shopPassword + `}}
---
{apiVersion: v1, kind: Namespace, metadata: {name: shop}}
`
)

// TestOperating is an operator's day.
func TestOperating(t *testing.T) {
	t.Parallel()
	s := newSite(t)
	guest := nsnode.Start(t, s.lan, s.workerImage.Personalize(t, "--cluster", need.Checkout(t, s.dir)), nsnode.Options{Serial: guestSerial})

	s.operate(t, 0, "cluster rotate-key --revoke-old", "Revoked fleet key")
	boxImage := s.workerImage.Personalize(t, "--cluster", s.dir, "--name", boxName)
	box := nsnode.Start(t, s.lan, boxImage, nsnode.Options{Serial: boxSerial})

	step := func(name string, test func(*testing.T)) {
		if !t.Run(name, test) {
			status, _ := s.tryOperating(t, "cluster status")
			t.Fatalf("the cluster's status:\n%s", status)
		}
	}
	step("a machine without the fleet key waits for approval", s.testApproval)
	step("rows and manifests are applied", s.testApplyRows)
	step("what cannot change is named", s.testImmutable)
	step("settings are applied", s.testApplySettings)
	box.Reimage(t, boxImage)
	box.PowerOn(t)
	step("a re-imaged box waits for readmit", s.testReadmit)
	step("a restore keeps a revoked node out", func(t *testing.T) { s.testRestore(t, guest) })
}

func (s *site) testApproval(t *testing.T) {
	waiting := s.waitListed(t, guestSerial, "waiting")
	if !strings.Contains(waiting.Reason, "no fleet key") {
		t.Errorf("it waits because %s", waiting.Reason)
	}
	s.operate(t, 0, "nodes list --waiting", waiting.ID[:8], guestSerial)
	s.operate(t, 0, "cluster status", waiting.ID[:8])
	s.operate(t, 1, "nodes approve "+guestSerial+" --name "+controlPlaneName, "a control plane's name")
	s.operate(t, 0, "nodes approve "+waiting.ID[:8]+" --name "+guestName, "as "+guestName)
	s.api.WaitNode(t, guestName, kube.Ready)
	s.api.WaitNode(t, boxName, kube.Ready)
}

func (s *site) putRows(t *testing.T, boxLabels, boxTaint string) {
	s.putFile(t, "inventory.csv", fmt.Sprintf("name,serial,labels,taints\n%s,%s,%s,%s\nbox-52,BOX-SN-52,,\n", boxName, boxSerial, boxLabels, boxTaint))
}

func (s *site) testApplyRows(t *testing.T) {
	s.putRows(t, storageRole+"=ssd", "example.com/disk=slow:NoSchedule")
	s.putFile(t, "manifests/shop.yaml", shopManifest)
	s.operate(t, 0, "cluster apply --dry-run", "row "+boxName)
	if err := s.api.Get(shopSettings, &corev1.ConfigMap{}); !errors.Is(err, kube.ErrNotFound) {
		t.Errorf("after a dry run the ConfigMap gives %v", err)
	}
	said := s.operate(t, 0, "cluster apply", "row box-52", "manifests/shop.yaml: Secret shop/login", "nodes approve "+boxName)
	if strings.Contains(said, shopPassword) {
		t.Errorf("it shows the Secret:\n%s", said)
	}
	must(t, s.api.Get(shopSettings, &corev1.ConfigMap{})) // The command has waited for it.
	s.waitListed(t, "BOX-SN-52", "expected")

	// The taint and the label would come in one write.
	if node := s.api.WaitNode(t, boxName, diskTaint("slow")); node.Labels[storageRole] != "" {
		t.Error("the fleet key alone has won a restricted label")
	}
	s.operate(t, 0, "nodes approve "+boxName)
	labelled := kube.Labelled(map[string]string{storageRole: "ssd"})
	s.api.WaitNode(t, boxName, labelled)
	must(t, s.api.Patch("/api/v1/nodes/"+boxName, fmt.Sprintf(`{"metadata": {"labels": {%q: null}}, "spec": {"taints": null}}`, storageRole)))
	s.api.WaitNode(t, boxName, labelled, diskTaint("slow"))

	s.putRows(t, ingressRole+"=edge", "example.com/disk=fast:NoSchedule")
	s.operate(t, 0, "cluster apply", "loses label "+storageRole)
	if node := s.api.WaitNode(t, boxName, kube.Labelled(map[string]string{ingressRole: "edge"}), diskTaint("fast")); node.Labels[storageRole] != "" {
		t.Errorf("it keeps the label %s", storageRole)
	}
	s.operate(t, 0, "cluster apply", "Nothing to change")
}

func (s *site) editSettings(t *testing.T, oldAndNew ...string) (undo func()) {
	t.Helper()
	text, err := os.ReadFile(filepath.Join(s.dir, "cluster.toml"))
	must(t, err)
	return s.putFile(t, "cluster.toml", strings.NewReplacer(oldAndNew...).Replace(string(text)))
}

func (s *site) testImmutable(t *testing.T) {
	undoSettings := s.editSettings(t, `pod_subnet = "10.244.`, `pod_subnet = "10.245.`)
	undoRows := s.putFile(t, "inventory.csv", "name,role\nother,controlplane\n")
	s.operate(t, 1, "cluster apply", "nothing was pushed", "pod_subnet: it cannot change", "give it a row named "+controlPlaneName)
	undoSettings()
	undoRows()
	s.operate(t, 0, "cluster apply --dry-run", "Nothing to change")
}

// testApplySettings restarts the API server under the command.
func (s *site) testApplySettings(t *testing.T) {
	const newName = "api.example.com"
	s.editSettings(t, "#schedulable", "schedulable", "#[api_server]", "[api_server]", "#sans", "sans",
		"#[api_server.args]", "[api_server.args]", "#event-ttl", "event-ttl")
	repair := s.putFile(t, "manifests/typo.yaml", "{apiVersion: example.com/v1, kind: Widget, metadata: {name: w}}\n")
	s.operate(t, 1, "cluster apply", "SAN "+newName, "--event-ttl", "Widget w: the cluster has no such kind")

	connection, err := s.lan.DialContext(t.Context(), "tcp", endpoint+":6443")
	must(t, err)
	server := tls.Client(connection, &tls.Config{InsecureSkipVerify: true}) // Only its names are of interest.
	defer server.Close()
	must(t, server.HandshakeContext(t.Context()))
	must(t, server.ConnectionState().PeerCertificates[0].VerifyHostname(newName))
	s.api.WaitNode(t, controlPlaneName, untainted("node-role.kubernetes.io/control-plane"))
	s.operate(t, 0, "cluster status", "manifests/typo.yaml", "leader", "holds", "revoked")

	repair()
	s.operate(t, 0, "cluster apply --yes", "This deletes from the cluster: Widget w")
}

func (s *site) testReadmit(t *testing.T) {
	// Nothing is applied meanwhile, so only the controller's own rounds can bring this back.
	must(t, s.api.Delete(shopSettings))

	before := s.api.WaitNode(t, boxName)
	if waiting := s.waitListed(t, boxSerial, "waiting"); !strings.Contains(waiting.Reason, "nodes readmit "+boxName) {
		t.Errorf("it waits because %s", waiting.Reason)
	}
	s.operate(t, 0, "nodes readmit "+boxName)
	s.api.WaitNode(t, boxName, kube.RebootedSince(before), kube.Ready, kube.Labelled(map[string]string{ingressRole: "edge"}))

	need.Eventually(t, timeout, "the deleted ConfigMap", func() error { return s.api.Get(shopSettings, &corev1.ConfigMap{}) })
}

func (s *site) testRestore(t *testing.T, guest *nsnode.Node) {
	const configMaps = "/api/v1/namespaces/default/configmaps"
	snapshot := filepath.Join(t.TempDir(), "snapshot")
	must(t, s.api.Create(configMaps, corev1.ConfigMap{ObjectMeta: metav1.ObjectMeta{Name: "earlier"}}))
	s.operate(t, 0, "cluster snapshot -o "+snapshot, "The Secrets in the file are encrypted")
	s.checkSnapshotKnowsItsFounding(t, snapshot)
	must(t, s.api.Create(configMaps, corev1.ConfigMap{ObjectMeta: metav1.ObjectMeta{Name: "later"}}))
	s.putRows(t, ingressRole+"=edge", "")
	s.operate(t, 0, "cluster apply")
	s.api.WaitNode(t, boxName, untainted("example.com/disk"))

	// Without the directory, so that the revocation has to outlast the restore by other means.
	need.Output(t, s.lan.Command(t.Context(), need.Imgbuild(t), "nodes", "revoke", guestName, "--yes", "--kubeconfig", s.api.Kubeconfig))
	s.waitNodeGone(t, guestName)

	other := s.lan.Command(t.Context(), need.Imgbuild(t), "cluster", "restore", snapshot, "--yes", "--cluster", need.Cluster(t, endpoint))
	if said, err := other.CombinedOutput(); err == nil || !strings.Contains(string(said), "another cluster") {
		t.Errorf("a restore for another cluster gives %v:\n%s", err, said)
	}
	s.operate(t, 0, "cluster restore --yes "+snapshot, "run 'imgbuild cluster apply'")
	must(t, s.api.Get(configMaps+"/earlier", &corev1.ConfigMap{}))
	if err := s.api.Get(configMaps+"/later", &corev1.ConfigMap{}); !errors.Is(err, kube.ErrNotFound) {
		t.Errorf("the later ConfigMap gives %v", err)
	}
	s.waitNodeGone(t, guestName)
	s.waitListed(t, guestSerial, "revoked")
	waitStatus(t, guest, "Waiting", "nodes readmit "+guestName)

	s.api.WaitNode(t, boxName, diskTaint("fast"))
	s.operate(t, 0, "cluster apply", "loses taint")
	s.api.WaitNode(t, boxName, untainted("example.com/disk"))
	s.api.RunPod(t, boxName)
}
