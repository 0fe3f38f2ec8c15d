package kubeadm

import (
	"fmt"
	"net/netip"
	"path/filepath"
	"slices"
	"strings"
	"testing"
	"time"

	"imgbuild/firstboot/internal/kubelet"
	"imgbuild/firstboot/internal/nodetest"
	"imgbuild/internal/api/clusterkeys"
	"imgbuild/internal/api/clusterspec"
	"imgbuild/internal/sys/fileio"
	"imgbuild/pkg/nodeconfig"
)

func write(t *testing.T, m *Machine, paths ...string) {
	t.Helper()
	for _, path := range paths {
		if _, err := fileio.Keep(m.path(path), []byte("x"), 0o600); err != nil {
			t.Fatal(err)
		}
	}
}

func testSettings() Settings {
	return Settings{Name: "cp1", Local: netip.MustParseAddrPort("192.0.2.11:6443"), Image: nodeconfig.Image{Kubernetes: "1.34.3", EtcdTag: "3.5.16-0"}}
}

func TestStartingOverKeepsWhatCannotBeMadeAgain(t *testing.T) {
	m := &Machine{root: t.TempDir(), stamps: stamps{Parts: map[string]string{}}}
	kept := []string{"/var/lib/etcd/member/snap/db", kubernetesDir + "/manifests/mine.yaml"}
	for _, name := range authorityFiles {
		kept = append(kept, filepath.Join(pkiDir, name))
	}
	all := slices.Concat(kept, []string{kubernetesDir + "/admin.conf", pkiDir + "/etcd/server.key"})
	write(t, m, all...)
	if err := m.remove(testSettings().credentials()); err != nil {
		t.Fatal(err)
	}
	for i, path := range all {
		if fileio.Exists(m.path(path)) != (i < len(kept)) {
			t.Errorf("%s: exists: %t", path, i >= len(kept))
		}
	}
}

func TestAChangeRestartsOnlyThePodsThatReadIt(t *testing.T) {
	args := clusterspec.Component{Args: map[string]string{"v": "2"}}
	for name, test := range map[string]struct {
		change func(*Settings)
		want   []Pod
	}{
		"API server argument":         {func(s *Settings) { s.Tuning.APIServer = args }, []Pod{APIServer}},
		"encryption key":              {func(s *Settings) { s.Keyring = clusterkeys.NewKeyring() }, []Pod{APIServer}},
		"SAN":                         {func(s *Settings) { s.Tuning.SANs = []string{"api.example"} }, []Pod{APIServer}},
		"controller manager argument": {func(s *Settings) { s.Tuning.ControllerManager = args }, []Pod{ControllerManager}},
		"CA bundle":                   {func(s *Settings) { s.Tuning.CABundle = "pem" }, []Pod{APIServer, ControllerManager}},
		"more control planes":         {func(s *Settings) { s.Several = true }, []Pod{Scheduler}},
		"address":                     {func(s *Settings) { s.Local = netip.MustParseAddrPort("192.0.2.12:6443") }, AllPods},
	} {
		before, after := testSettings(), testSettings()
		test.change(&after)
		got := slices.DeleteFunc(slices.Clone(AllPods), func(pod Pod) bool { return before.manifest(pod).inputs == after.manifest(pod).inputs })
		if !slices.Equal(got, test.want) {
			t.Errorf("%s: restarts %v, want %v", name, got, test.want)
		}
	}
}

func TestTheUsersArgumentsWin(t *testing.T) {
	s := testSettings()
	s.Tuning.ControllerManager.Args = map[string]string{"kube-api-qps": "7", "note": "a\": b\n#"}
	args := s.config().cluster.ControllerManager.ExtraArgs
	if slices.Contains(args, argument{"kube-api-qps", "200"}) || !slices.Contains(args, argument{"kube-api-qps", "7"}) {
		t.Errorf("got %v", args)
	}
	if text := string(s.config().text()); !strings.Contains(text, `"a\": b\n#"`) {
		t.Errorf("the value is not quoted in:\n%s", text)
	}
}

func TestEtcdsFlagFollowsItsVersion(t *testing.T) {
	for tag, want := range map[string]string{"3.5.16-0": "experimental-peer-skip-client-san-verification", "3.6.4-0": "peer-skip-client-san-verification"} {
		s := testSettings()
		s.Image.EtcdTag = tag
		if args := s.etcd().ExtraArgs; !slices.Contains(args, argument{want, "true"}) {
			t.Errorf("%s: got %v", tag, args)
		}
	}
}

func TestCrashWatch(t *testing.T) {
	m := &Machine{root: t.TempDir()}
	const logs = "/var/log/pods/kube-system_kube-apiserver-cp1_"
	write(t, m, logs+"old/kube-apiserver/0.log", logs+"old/kube-apiserver/1.log", logs+"old/kube-apiserver/2.log")
	watch := m.WatchCrashes("cp1", APIServer)
	const text = "2026-01-01T00:00:00Z stderr F Error: unknown flag: --typo\n2026-01-01T00:00:00Z stderr F Usage:\n"
	for run := range 3 {
		if err := watch(); err != nil {
			t.Fatalf("after %d runs: %v", run, err)
		}
		if _, err := fileio.Keep(m.path(fmt.Sprintf("%snew/kube-apiserver/%d.log", logs, run)), []byte(text), 0o600); err != nil {
			t.Fatal(err)
		}
	}
	if err := watch(); err == nil || err.Error() != "kube-apiserver keeps exiting: Error: unknown flag: --typo" {
		t.Errorf("got %v", err)
	}
}

func TestMissingKeysAreNotReplaced(t *testing.T) {
	if _, err := Open(t.TempDir()); err == nil || !strings.Contains(err.Error(), "--cluster") {
		t.Errorf("got %v", err)
	}
}

func TestKubeadmCause(t *testing.T) {
	stderr := "W0101 00:00:00.0 1 common.go:198] a warning\nerror: error execution phase certs/ca:\n  no space left\n" +
		"To see the stack trace of this error execute with --v=5 or higher\n"
	if got := kubeadmCause(stderr); got != "error execution phase certs/ca: no space left" {
		t.Errorf("got %q", got)
	}
}

func TestCertificatesAreRenewedBeforeTheyEndAndNeverUnderABadCA(t *testing.T) {
	node, authority := nodetest.NewMachine(t), nodetest.NewAuthority(t) // Its certificates last a day.
	m := &Machine{root: node.Root}
	expect := func(after time.Duration, want Need) {
		t.Helper()
		if got := m.Need(time.Now().Add(after)); got != want {
			t.Errorf("after %s the need is %d, want %d", after, got, want)
		}
	}
	node.Write(kubelet.KubeconfigPath, "")
	node.Write(kubelet.CurrentCertPath, authority.Issue("system:node:cp"))
	expect(0, NeedNothing)
	expect(48*time.Hour, NeedNow)
	expect(-48*time.Hour, NeedNow)
	node.Write(pkiDir+"/etcd/peer.crt", authority.Issue("peer"))
	expect(0, NeedSoon)
	node.Write(pkiDir+"/apiserver.crt", "\x00")
	expect(0, NeedNow)
	node.Write(pkiDir+"/etcd/ca.crt", authority.PEM)
	expect(0, NeedNow)
	expect(48*time.Hour, NeedCA)
}
