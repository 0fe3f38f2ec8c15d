//go:build integration && e2e

package ha

import (
	"crypto"
	"crypto/tls"
	"errors"
	"fmt"
	"net/http"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"
	"time"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/client-go/tools/clientcmd"
	clientcmdapi "k8s.io/client-go/tools/clientcmd/api"

	"imgbuild/ci/internal/kube"
	"imgbuild/ci/internal/need"
	"imgbuild/ci/internal/nsnode"
	"imgbuild/internal/api/clusterkeys"
	"imgbuild/internal/api/clustertls"
	"imgbuild/internal/api/joinfile"
	"imgbuild/internal/sys/fileio"
)

const rotate = "cluster rotate-ca --yes --grace=5s"

// loot is what a thief has from a control plane, and from before the rotation.
type loot struct {
	dir        string
	kubeconfig []byte
	// tokens are a bootstrap token and a service account's.
	tokens []string
}

func (s *site) steal(t *testing.T, controlPlane string) loot {
	l := loot{dir: filepath.Join(s.owner.TempDir(), "stolen"), kubeconfig: s.nodes[controlPlane].ReadFile(t, "/etc/kubernetes/super-admin.conf")}
	must(t, os.CopyFS(l.dir, os.DirFS(s.dir)))
	join, err := joinfile.Parse([]byte(s.run(t, "cluster", "token")), nil)
	must(t, err)
	account, err := s.nodes[controlPlane].Shell(kube.Kubectl + "create token default")
	must(t, err)
	l.tokens = []string{join.Token, strings.TrimSpace(account)}
	return l
}

// logins returns how many of the stolen credentials an API server knows, and how many there are.
func (s *site) logins(t *testing.T, l loot, address string) (known, all int) {
	t.Helper()
	config, err := clientcmd.Load(l.kubeconfig)
	must(t, err)
	user := config.AuthInfos[config.Contexts[config.CurrentContext].AuthInfo]
	users := []clientcmdapi.AuthInfo{*user, {Token: l.tokens[0]}, {Token: l.tokens[1]}}
	config.Clusters[config.Contexts[config.CurrentContext].Cluster].Server = "https://" + address + ":6443"
	for _, *user = range users {
		text, err := clientcmd.Write(*config)
		must(t, err)
		if err := kube.New(t, s.lan, text).Get("/version", &struct{}{}); err == nil {
			known++
		} else if !strings.Contains(err.Error(), "401") {
			t.Errorf("the API server at %s gives no answer: %v", address, err)
		}
	}
	return known, len(users)
}

// greets reports whether a port of a machine answers a client with a new certificate from a stolen CA.
func (s *site) greets(t *testing.T, l loot, stem, url string) bool {
	t.Helper()
	ca, err := tls.LoadX509KeyPair(filepath.Join(l.dir, "secrets", stem+".crt"), filepath.Join(l.dir, "secrets", stem+".key"))
	must(t, err)
	name, group := "front-proxy-client", clustertls.Masters
	own, err := clustertls.NewAuthority(ca.Leaf, ca.PrivateKey.(crypto.Signer)).Issue(name, group)
	must(t, err)
	config := &tls.Config{InsecureSkipVerify: true, GetClientCertificate: func(*tls.CertificateRequestInfo) (*tls.Certificate, error) { return &own, nil }}
	client := http.Client{Timeout: 20 * time.Second, Transport: &http.Transport{DialContext: s.lan.DialContext, TLSClientConfig: config, DisableKeepAlives: true}}
	request, err := http.NewRequestWithContext(t.Context(), http.MethodGet, url, nil)
	must(t, err)
	request.Header.Set("X-Remote-User", name) // Only the front proxy may send these.
	request.Header.Set("X-Remote-Group", group)
	response, err := client.Do(request)
	if err != nil {
		return false
	}
	defer response.Body.Close()
	return response.StatusCode == http.StatusOK
}

// wantAccess tries all of the loot on a control plane.
func (s *site) wantAccess(t *testing.T, l loot, name string, want bool) {
	t.Helper()
	at := "https://" + addressOf(name)
	for _, door := range [][2]string{
		{"ca", at + ":10444/v1/status"}, {"ca", at + ":10250/pods"}, {"etcd-ca", at + ":2379/version"}, {"front-proxy-ca", at + ":6443/api/v1/secrets"},
	} {
		need.Eventually(t, time.Minute, fmt.Sprint("access with the old ", door, " to be ", want), func() error {
			if s.greets(t, l, door[0], door[1]) != want {
				return errors.New("it is not")
			}
			return nil
		})
	}
	if known, all := s.logins(t, l, addressOf(name)); want && known != all || !want && known != 0 {
		t.Errorf("%s knows %d of %d stolen credentials", name, known, all)
	}
}

// wantWorking checks what depends on the CAs and on the service-account key: a kubelet's serving certificate, the
// aggregation of metrics-server, and the token of a pod that has run since before.
func (s *site) wantWorking(t *testing.T, probes ...kube.Probe) {
	t.Helper()
	s.api = kube.Open(s.owner, s.lan, s.dir)
	kubectl := s.nodes["cp1"].Shell
	for _, probe := range probes {
		s.api.Expect(t, probe.Shell, "echo reached", "reached")
		token, err := probe.Shell("cat /var/run/secrets/kubernetes.io/serviceaccount/token")
		must(t, err)
		s.api.Expect(t, kubectl, "kubectl --kubeconfig /dev/null --server https://127.0.0.1:6443 --certificate-authority /etc/kubernetes/pki/ca.crt "+
			"--token "+strings.TrimSpace(token)+" auth whoami", "system:serviceaccount:default:default")
	}
	// Namespaces count no memory, so metrics-server has no numbers. It must still answer, and go on asking a kubelet.
	s.api.Expect(t, kubectl, kube.Kubectl+"get --raw /apis/metrics.k8s.io/v1beta1/nodes", "NodeMetricsList")
	const scrapes = kube.Kubectl + `get --raw /api/v1/nodes/w1/proxy/metrics | grep '^kubelet_http_requests_total.*metrics/resource'`
	before, _ := kubectl(scrapes) // There is no such line before the first.
	need.Eventually(t, timeout, "metrics-server to ask w1", func() error {
		now, err := kubectl(scrapes)
		log, logErr := kubectl(kube.Kubectl + "-n kube-system logs daemonset/imgbuild-metrics-server --since=5s")
		if now == before || strings.Contains(log, `node="w1"`) {
			return fmt.Errorf("the kubelet counts %s, and metrics-server says %s", now, log)
		}
		return errors.Join(err, logErr)
	})
}

func (s *site) wantOnlyTheNewCA(t *testing.T, nodes ...string) {
	t.Helper()
	ca := fileio.Text(s.dir, "ca.crt")
	for _, name := range nodes {
		if got := fileio.Text(s.nodes[name].Path("/etc/kubernetes/pki/ca.crt")); got != ca {
			t.Errorf("%s trusts %s", name, got)
		}
	}
	need.Eventually(t, timeout, "add-ons to trust only the new CAs", func() error {
		var shared corev1.ConfigMap
		err := s.api.Get("/api/v1/namespaces/kube-system/configmaps/extension-apiserver-authentication", &shared)
		for key, file := range map[string]string{"client-ca-file": "ca.crt", "requestheader-client-ca-file": "secrets/front-proxy-ca.crt"} {
			if strings.TrimSpace(shared.Data[key]) != fileio.Text(s.dir, file) {
				err = errors.Join(err, fmt.Errorf("%s is %s", key, shared.Data[key]))
			}
		}
		return err
	})
}

func TestRotatingTheCAsUnderAWorkload(t *testing.T) {
	s := newSite(t, endpoint, rows("cp1")+"w1,worker,SN-w1,\nw2,worker,SN-w2,\nw3,worker,SN-w3,\n")
	s.start("cp1", nsnode.Build(t, "controlplane", "--cluster", s.dir))
	workerImage := nsnode.Build(t, "worker", "--cluster", s.dir)
	s.start("w1", workerImage)
	s.start("w2", workerImage)
	s.api.WaitNode(t, "w1", kube.Ready)
	off := s.api.WaitNode(t, "w2", kube.Ready)
	probes := s.api.StartProbes(t, s.nodes["cp1"].Shell, "w1", "cp1")
	s.wantWorking(t, probes...)
	text := s.plant(t, "kept")
	must(t, s.api.Create(secrets, corev1.Secret{Type: corev1.SecretTypeServiceAccountToken,
		ObjectMeta: metav1.ObjectMeta{Name: "account", Annotations: map[string]string{corev1.ServiceAccountNameKey: "default"}}}))
	stolen := s.steal(t, "cp1")
	s.wantAccess(t, stolen, "cp1", true)
	before := s.wantHidden(t, text)
	wantRotated := func(t *testing.T, nodes ...string) {
		s.wantWorking(t, probes...)
		s.wantAccess(t, stolen, "cp1", false)
		s.wantOnlyTheNewCA(t, nodes...)
		wantSecret(t, s.api, "kept", text)
		s.api.Expect(t, s.nodes["cp1"].Shell, "kubectl --kubeconfig /dev/null --server https://127.0.0.1:6443 --certificate-authority /etc/kubernetes/pki/ca.crt "+
			"--token $("+kube.Kubectl+"get secret account -o jsonpath={.data.token} | base64 -d) auth whoami", "system:serviceaccount:default:default")
	}

	s.chapter("an interrupted rotation goes on, with a worker off", func(t *testing.T) {
		s.powerCut("w2")
		s.says(t, false, rotate+" --timeout=1s", "the rotation is unfinished")
		s.powerCut("cp1")
		s.powerOn("cp1")
		s.says(t, true, rotate, "Rotated the CAs", "take the new CA when they return: w2")
		probes[1] = kube.Open(t, s.lan, s.dir).StartProbes(t, s.nodes["cp1"].Shell, "cp1")[0]
		wantRotated(t, "cp1", "w1")
		probes = probes[:1]
		var pod corev1.Pod
		must(t, s.api.Get("/api/v1/namespaces/default/pods/"+probes[0].Name, &pod))
		if container := pod.Status.ContainerStatuses[0]; container.RestartCount != 0 || !container.Ready {
			t.Errorf("the workload was disturbed: %v", container)
		}
		if s.greets(t, stolen, "ca", "https://"+pod.Status.HostIP+":10250/pods") {
			t.Error("the kubelet of w1 accepts the old CA")
		}
		s.says(t, true, "cluster apply", "Nothing to change")
	})
	s.chapter("the stolen encryption key reads no later snapshot", func(t *testing.T) {
		old, err := clusterkeys.ReadKeyring(filepath.Join(stolen.dir, "secrets/encryption.key"))
		must(t, err)
		data, err := os.ReadFile(s.wantHidden(t, text))
		must(t, err)
		if ids := clusterkeys.KeyIDsIn(data); len(ids) == 0 || slices.Contains(ids, old.Current()) {
			t.Errorf("the snapshot's Secrets have the keys %v, and %s is stolen", ids, old.Current())
		}
	})
	s.chapter("after a second rotation, the worker that was off and an old image join", func(t *testing.T) {
		s.says(t, true, rotate, "Rotated the CAs")
		s.api = kube.Open(s.owner, s.lan, s.dir)
		s.powerOn("w2")
		s.start("w3", workerImage)
		s.api.WaitNode(t, "w2", kube.RebootedSince(off), kube.Ready)
		s.api.WaitNode(t, "w3", kube.Ready)
		for _, name := range []string{"w2", "w3"} {
			s.api.Expect(t, s.nodes["cp1"].Shell, kube.Kubectl+"get --raw /api/v1/nodes/"+name+"/proxy/healthz", "ok")
		}
		wantRotated(t, "cp1", "w1", "w2", "w3")
		s.powerCut("w3")
	})
	s.chapter("a snapshot from before restores, and brings no credential back", func(t *testing.T) {
		s.says(t, true, "cluster restore --yes "+before, "from before the CAs were rotated")
		s.says(t, true, "cluster apply", "Nothing to change")
		wantRotated(t, "cp1", "w1", "w2")
	})
}

func TestRotatingTheCAsOfThreeControlPlanes(t *testing.T) {
	s := newSite(t, endpoint, rows(three...)+"w1,worker,SN-w1,\n")
	s.image = nsnode.Build(t, "controlplane", "--cluster", s.dir)
	for _, name := range three {
		s.start(name, s.image)
	}
	s.start("w1", nsnode.Build(t, "worker", "--cluster", s.dir))
	s.waitMembers(t, three...)
	s.api.WaitNode(t, "w1", kube.Ready)
	probes := s.api.StartProbes(t, s.nodes["cp1"].Shell, "w1")
	s.wantWorking(t, probes...)
	text := s.plant(t, "kept")
	stolen := s.steal(t, "cp3")
	wantRotated := func(t *testing.T, names ...string) {
		s.wantWorking(t, probes...)
		s.wantOnlyTheNewCA(t, names...)
		for _, name := range names {
			s.wantAccess(t, stolen, name, false)
			wantSecret(t, s.apiAt(t, s.lan, addressOf(name)), "kept", text)
		}
	}

	s.chapter("one that was off catches up", func(t *testing.T) {
		s.powerCut("cp3")
		s.waitHolder(t, "cp3")
		s.says(t, false, rotate, "nothing was changed", "--without cp3")
		s.says(t, true, rotate+" --without cp3", "refused by cp1, cp2", "--catch-up cp3")
		s.powerOn("cp3")
		s.waitSays(t, "cp3", "waits for etcd to have a quorum")
		s.says(t, true, "cluster status", "--catch-up cp3")
		s.says(t, true, "cluster rotate-ca --yes --catch-up cp3", "serves again")
		s.waitMembers(t, three...)
		wantRotated(t, three...)
		s.api.Expect(t, s.nodes["cp1"].Shell, kube.Kubectl+"get --raw /api/v1/nodes/cp3/proxy/healthz", "ok")
	})
	s.chapter("a stolen one is removed, shut out and replaced", func(t *testing.T) {
		stolen = s.steal(t, "cp3")
		s.wantAccess(t, stolen, "cp1", true)
		s.powerCut("cp3")
		s.waitHolder(t, "cp3")
		s.says(t, true, "cluster remove-member cp3")
		s.says(t, true, rotate, "refused by cp1, cp2")
		wantRotated(t, "cp1", "cp2")
		s.powerOn("cp3")
		s.says(t, false, "cluster rotate-ca --yes --catch-up cp3", "no member of etcd")
		s.reimage("cp3", s.image.Personalize(t, "--cluster", s.dir))
		s.waitMembers(t, three...)
		wantRotated(t, three...)
	})
}
