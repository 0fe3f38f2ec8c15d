//go:build integration

package cluster

import (
	"bytes"
	"crypto/rand"
	"crypto/tls"
	"crypto/x509"
	"encoding/pem"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"
	"time"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/client-go/util/keyutil"

	"imgbuild/ci/internal/kube"
	"imgbuild/ci/internal/need"
	"imgbuild/ci/internal/nsnode"
)

func (s *site) testFounded(t *testing.T) {
	node := s.api.WaitNode(t, controlPlaneName, kube.Ready,
		kube.Labelled(map[string]string{"node-role.kubernetes.io/control-plane": "", "imgbuild/role": "controlplane"}))
	if !slices.Contains(node.Spec.Taints, corev1.Taint{Key: "node-role.kubernetes.io/control-plane", Effect: corev1.TaintEffectNoSchedule}) {
		t.Errorf("the taints are %v", node.Spec.Taints)
	}
	if !slices.Contains(node.Status.Addresses, corev1.NodeAddress{Type: corev1.NodeInternalIP, Address: endpoint}) {
		t.Errorf("the addresses are %v", node.Status.Addresses)
	}
	waitStatus(t, s.controlPlane, "Ready", endpoint)

	var secrets corev1.SecretList
	must(t, s.api.Get("/api/v1/namespaces/kube-system/secrets?fieldSelector=type=bootstrap.kubernetes.io/token", &secrets))
	for _, secret := range secrets.Items {
		if expires, err := time.Parse(time.RFC3339, string(secret.Data["expiration"])); err != nil || expires.After(time.Now()) {
			t.Errorf("%s is valid, and nobody asked for it", secret.Name)
		}
	}
	if token := tokenPattern.FindString(s.controlPlane.Run(t, "journalctl", "--unit=imgbuild-firstboot")); token != "" {
		t.Errorf("the agent has logged the token %s", token)
	}
}

func (s *site) testEndpointTaken(t *testing.T) {
	second := nsnode.Start(t, s.lan, s.controlPlaneImage, nsnode.Options{})
	waitStatus(t, second, "Failed", "already has the cluster's endpoint")
	if hasEndpoint(t, second) {
		t.Error("two machines have the endpoint's address")
	}
	wantAbsent(t, second, "/etc/kubernetes/manifests/etcd.yaml")
}

func (s *site) testEndpointHeld(t *testing.T) {
	need.Output(t, s.controlPlane.Network().Command(t.Context(), "ip", "-4", "address", "flush", "dev", "eth0"))
	s.controlPlane.Run(t, "networkctl", "reconfigure", "eth0")
	s.controlPlane.Run(t, "/usr/lib/systemd/systemd-networkd-wait-online", "--interface=eth0:routable", "--ipv4")
	s.api.WaitNode(t, controlPlaneName, kube.Ready)
}

func hasEndpoint(t *testing.T, node *nsnode.Node) bool {
	return strings.Contains(need.Output(t, node.Network().Command(t.Context(), "ip", "address")), " "+endpoint+"/")
}

// testControlPlaneReboot also gives the kubelet a certificate that is due for rotation.
func (s *site) testControlPlaneReboot(t *testing.T) {
	const servingCertificate = "/etc/kubernetes/pki/apiserver.crt"
	before := s.api.WaitNode(t, controlPlaneName, kube.Ready)
	serving := s.controlPlane.ReadFile(t, servingCertificate)
	s.controlPlane.PowerCut(t)
	s.ageKubeletCertificate(t)
	s.controlPlane.PowerOn(t)
	endOldLease(t, s.api)

	if after := s.api.WaitNode(t, controlPlaneName, kube.RebootedSince(before), kube.Ready); after.UID != before.UID {
		t.Error("the Node is a new one: etcd has lost its data")
	}
	waitStatus(t, s.controlPlane, "Ready", endpoint)
	if !bytes.Equal(s.controlPlane.ReadFile(t, servingCertificate), serving) {
		t.Error("the certificates were made again")
	}
	if log := s.controlPlane.Run(t, "journalctl", "--boot", "--unit=imgbuild-firstboot"); strings.Contains(log, "setting up the cluster") {
		t.Errorf("the cluster was founded again:\n%s", log)
	}
	need.Eventually(t, timeout, "the kubelet to rotate its certificate", func() error {
		text := []byte(s.controlPlane.Run(t, "cat", kubeletCertificate))
		pair, err := tls.X509KeyPair(text, text)
		if err == nil && time.Until(pair.Leaf.NotAfter) < 24*time.Hour {
			err = fmt.Errorf("it expires at %s", pair.Leaf.NotAfter)
		}
		return err
	})
}

func (s *site) ageKubeletCertificate(t *testing.T) {
	t.Helper()
	path := s.controlPlane.Disk(kubeletCertificate)
	kubelet, err := tls.LoadX509KeyPair(path, path)
	must(t, err)
	ca, err := tls.LoadX509KeyPair(filepath.Join(s.dir, "secrets/ca.crt"), filepath.Join(s.dir, "secrets/ca.key"))
	must(t, err)
	kubelet.Leaf.NotBefore, kubelet.Leaf.NotAfter = time.Now().Add(-24*time.Hour), time.Now().Add(time.Hour)
	der, err := x509.CreateCertificate(rand.Reader, kubelet.Leaf, ca.Leaf, kubelet.Leaf.PublicKey, ca.PrivateKey)
	must(t, err)
	key, err := keyutil.MarshalPrivateKeyToPEM(kubelet.PrivateKey)
	must(t, err)
	must(t, os.WriteFile(path, append(pem.EncodeToMemory(&pem.Block{Type: "CERTIFICATE", Bytes: der}), key...), 0o600))
}

// testControlPlaneClone leaves the original off, so that nothing else keeps the clone from
// taking the endpoint.
func (s *site) testControlPlaneClone(t *testing.T) {
	s.controlPlane.PowerCut(t)
	clone := s.controlPlane.Clone(t)
	clone.PowerOn(t)
	clone.AwaitReboot(t)
	waitStatus(t, clone, "Waiting", "copied disk")

	if tasks := clone.Run(t, "ctr", "--namespace=k8s.io", "tasks", "list", "--quiet"); tasks != "" || hasEndpoint(t, clone) {
		t.Errorf("the clone has taken the endpoint, or runs containers: %s", tasks)
	}
	waitFile(t, clone, "/var/lib/etcd/member/snap/db")
}

// endOldLease spares the wait for the controller manager's lease from the last boot.
func endOldLease(t *testing.T, api *kube.Client) {
	t.Helper()
	need.Eventually(t, timeout, "the API server", func() error {
		err := api.Delete("/apis/coordination.k8s.io/v1/namespaces/kube-system/leases/kube-controller-manager")
		if errors.Is(err, kube.ErrNotFound) {
			return nil
		}
		return err
	})
}
