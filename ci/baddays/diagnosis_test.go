//go:build integration && e2e

package baddays

import (
	"fmt"
	"net/http"
	"regexp"
	"slices"
	"strings"
	"testing"
	"time"

	corev1 "k8s.io/api/core/v1"

	"imgbuild/ci/internal/kube"
	"imgbuild/ci/internal/need"
	"imgbuild/ci/internal/nsnode"
	"imgbuild/ci/internal/testnet"
	"imgbuild/internal/api/diagnosis"
	"imgbuild/pkg/nodeconfig"
)

// A namespace has no clock of its own, so that code is left to TestRehearsal.
func TestEachFaultIsNamed(t *testing.T) {
	s := newSite(t)
	runTogether(t, map[string]func(*testing.T){
		"on the way to the API server": s.testTheWay,
		"small MTU":                    s.testSmallMTU,
		"admission":                    s.testAdmission,
		"on a joined node":             s.testUnits,
		"on a control plane": func(t *testing.T) {
			waitCode(t, nsnode.Start(t, s.lan, s.controlPlaneImage, nsnode.Options{}), diagnosis.ControlPlane, "already has the cluster's endpoint")
		},
		"on a stock cluster": s.testStockCluster,
	})
}

func (s *site) testTheWay(t *testing.T) {
	node := nsnode.Start(t, s.lan, s.worker, nsnode.Options{})
	waitCode(t, node, diagnosis.NoCredential, "imgbuild stick write")
	command := string(s.api.Token(t, "--print-join-command"))
	at := func(server string) string { return strings.Replace(command, endpoint+":6443", server, 1) }
	s.controlPlane.Run(t, "ip", "address", "add", "192.168.77.11/32", "dev", "eth0")
	for _, fault := range []struct {
		code               diagnosis.Code
		credential, phrase string
	}{
		{diagnosis.BadCredential, "hello", "not a kubeconfig"},
		{diagnosis.DNS, at("nowhere.example:6443"), "nowhere.example"},
		{diagnosis.NoRoute, at("198.51.100.1:6443"), "198.51.100.1"},
		{diagnosis.NoAnswer, at("192.168.77.9:6443"), "192.168.77.9"},
		{diagnosis.PortClosed, at(endpoint + ":6444"), ":6444"},
		{diagnosis.TLS, at(strings.TrimPrefix(s.lan.Serve(t, http.NotFoundHandler()), "http://")), testnet.Host},
		{diagnosis.WrongCA, regexp.MustCompile(`sha256:\w+`).ReplaceAllString(command, "sha256:"+strings.Repeat("ab", 32)), endpoint},
		{diagnosis.ServerCertificate, at("192.168.77.11:6443"), "is not for 192.168.77.11"},
		{diagnosis.TokenExpired, string(s.api.Token(t, "--ttl", "1s")), "the token expired on "},
	} {
		node.WriteFile(t, nodeconfig.BootstrapKubeconfigPath, []byte(fault.credential))
		waitCode(t, node, fault.code, fault.phrase)
	}
	node.Run(t, "sh", "-ec", "systemctl stop systemd-networkd.socket systemd-networkd; ip address flush dev eth0")
	waitCode(t, node, diagnosis.NoAddress, "eth0")
	s.onSwitchPort(t, node, "down")
	waitCode(t, node, diagnosis.NoLink, "eth0")
}

// onSwitchPort gives 'ip link set' its last arguments, for the far end of a node's cable.
func (s *site) onSwitchPort(t *testing.T, node *nsnode.Node, change string) {
	index := regexp.MustCompile(`eth0@if(\d+)`).FindStringSubmatch(node.Run(t, "ip", "link", "show", "eth0"))[1]
	port := regexp.MustCompile(`(?m)^` + index + `: (\w+)`).FindStringSubmatch(need.Output(t, s.lan.Command(t.Context(), "ip", "link")))[1]
	need.Output(t, s.lan.Command(t.Context(), "ip", append([]string{"link", "set", port}, strings.Fields(change)...)...))
}

// The kernel's own probing is off in a namespace, so the agent alone gets this node through.
func (s *site) testSmallMTU(t *testing.T) {
	node := nsnode.Start(t, s.lan, s.worker.Personalize(t, "--name", "narrow"), nsnode.Options{})
	waitCode(t, node, diagnosis.NoCredential, "")
	node.Run(t, "ethtool", "--offload", "eth0", "tso", "off", "gso", "off") // A link passes what has yet to be cut to size.
	s.onSwitchPort(t, node, "mtu 1300")
	node.WriteFile(t, nodeconfig.BootstrapKubeconfigPath, s.api.Token(t))
	s.api.WaitNode(t, "narrow", kube.Ready)
	s.waitEvent(t, "narrow", "(1280 works): let ICMP through, or have DHCP give a smaller MTU ["+string(diagnosis.MTU)+"]")
}

func (s *site) waitEvent(t *testing.T, node, phrase string) {
	t.Helper()
	need.Eventually(t, timeout, "an event with "+phrase, func() error {
		var events corev1.EventList
		err := s.api.Get("/api/v1/events?fieldSelector=reason=Diagnosis,involvedObject.name="+node, &events)
		if err == nil && !slices.ContainsFunc(events.Items, func(e corev1.Event) bool { return strings.Contains(e.Message, phrase) }) {
			err = fmt.Errorf("there are %v", events.Items)
		}
		return err
	})
}

func (s *site) testAdmission(t *testing.T) {
	node := nsnode.Start(t, s.lan, s.worker.Personalize(t, "--cluster", need.Checkout(t, s.dir), "--name", "stranger"), nsnode.Options{})
	waitCode(t, node, diagnosis.Approval, "imgbuild nodes approve")
	t.Log(s.imgbuild(t, "nodes", "approve", "stranger"))
	waitReady(t, node)
	t.Log(s.imgbuild(t, "nodes", "revoke", "stranger", "--yes"))
	waitCode(t, node, diagnosis.Refused, "imgbuild nodes readmit stranger")
	node.WriteFile(t, "/var/lib/imgbuild/state.json", []byte("{"))
	node.Run(t, "systemctl", "restart", "imgbuild-firstboot")
	waitCode(t, node, diagnosis.Agent, "state.json is damaged")
}

func (s *site) testUnits(t *testing.T) {
	node := s.join(t, "ailing")
	node.Run(t, "systemctl", "mask", "--runtime", "--now", "containerd")
	sentence := waitCode(t, node, diagnosis.Runtime, "containerd does not run")
	s.waitEvent(t, "ailing", sentence)
	s.api.Expect(t, node.Shell, "imgbuild-firstboot status", sentence)
	s.api.Expect(t, node.Shell, "agetty --show-issue <>/dev/ptmx", sentence)
	s.api.Expect(t, s.controlPlane.Shell, kube.Kubectl+"describe node ailing | grep Warning", sentence)
	s.api.Expect(t, func(string) (string, error) { return s.imgbuild(t, "cluster", "status"), nil }, "cluster status", sentence)

	node.WriteFile(t, "/etc/default/kubelet", []byte("KUBELET_EXTRA_ARGS=--no-such-flag\n"))
	node.Run(t, "sh", "-ec", "systemctl unmask --runtime containerd; systemctl restart kubelet")
	waitCode(t, node, diagnosis.Kubelet, "unknown flag: --no-such-flag")
}

func (s *site) testStockCluster(t *testing.T) {
	lan := newLAN(t)
	controlPlane, admin := nsnode.StartKubeadm(t, lan, nsnode.Build(t, "controlplane"), endpoint)
	api := kube.New(t, lan, admin)
	node := nsnode.Start(t, lan, s.worker.Personalize(t, "--name", "guest"), nsnode.Options{})
	node.WriteFile(t, nodeconfig.BootstrapKubeconfigPath, api.Token(t))
	waitCode(t, node, diagnosis.CNI, "network add-on")
	must(t, api.Delete("/api/v1/nodes/guest"))
	waitCode(t, node, diagnosis.NodeMissing, "registers again")
	api.WaitNode(t, "guest")
	redate(t, node, kubeletCertificate, controlPlane.Path("/etc/kubernetes/pki/ca"), time.Date(2021, 5, 3, 0, 0, 0, 0, time.UTC))
	waitCode(t, node, diagnosis.CertificateRejected, "3 May 2021")
}
