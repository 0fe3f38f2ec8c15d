package clusterdir

import (
	"crypto/ed25519"
	"fmt"
	"reflect"
	"slices"
	"strings"
	"testing"

	"golang.org/x/crypto/ssh"

	"imgbuild/internal/api/clusterspec"
)

func newSSHKey(t *testing.T) string {
	public, _, err := ed25519.GenerateKey(nil)
	must(t, err)
	key, err := ssh.NewPublicKey(public)
	must(t, err)
	return strings.TrimSpace(string(ssh.MarshalAuthorizedKey(key)))
}

func TestAPoolAddsToTheSettingsOfAllNodes(t *testing.T) {
	s, ana, ben := newSite(t), newSSHKey(t), newSSHKey(t)
	s.put("ana.pub", "\ufeff# Ana\r\n"+ana+"\r\n")
	spec, notices, err := s.check(fmt.Sprintf(`[nodes]
ssh_keys = ["ana.pub"]
dns = ["192.0.2.53"]
ntp = ["NTP.example.com."]
[nodes.sysctl]
vm.max_map_count = 262144
"net.ipv4.ip_local_port_range" = "1024  60999"
[pools.workr]
ssh_keys = [%q]
dns = ["192.0.2.54"]
sysctl = {"vm.max_map_count" = 1}`, ben))
	must(t, err)
	want := clusterspec.Host{
		SSHKeys: slices.Sorted(slices.Values([]string{ana, ben})), DNS: []string{"192.0.2.54"}, NTP: []string{"ntp.example.com"},
		Sysctl: map[string]string{"vm.max_map_count": "1", "net.ipv4.ip_local_port_range": "1024 60999"},
	}
	if got := spec.Hosts.Of("workr"); !reflect.DeepEqual(got, want) {
		t.Errorf("got %+v, want %+v", got, want)
	}
	if got := spec.Hosts.Of("worker"); len(got.SSHKeys) != 1 || got.Sysctl["vm.max_map_count"] != "262144" || !strings.Contains(notices, "did you mean worker?") {
		t.Errorf("another pool has %+v, and the notices are %s", got, notices)
	}
}

func TestWrongNodeSettingsAreRefused(t *testing.T) {
	s := newSite(t)
	for settings, phrase := range map[string]string{
		"[nodes]\nssh_keys = ['missing.pub']":                                 "missing.pub",
		"[nodes]\nssh_keys = ['~/.ssh/id_ed25519.pub']":                       "paste the key",
		"[nodes]\nssh_keys = ['-----BEGIN OPENSSH PRIVATE KEY----- hunter2']": "private key",
		"[nodes]\nssh_keys = ['" + strings.Repeat("hunter2", 10) + "']":       "content of a file",
		"[nodes]\ndns = [“192.0.2.53”]":                                       "curly quotes",
		"[nodes]\ndns = ['127.0.0.53']":                                       "own resolver",
		"[nodes]\nntp = ['192.168.1.300']":                                    "not an IP address",
		"[backups]\nevery = '1w'":                                             "days, hours or minutes",
		"[backups.s3]\nurl = 'https://s3.example.com/b'":                      "3 to 63",
		"[nodes]\ndns = ['dns.example.com']":                                  "IP address",
		"[nodes]\nntp = ['a.example.com iburst']":                             "without options",
		"[nodes.sysctl]\nnet.ipv4.ip_forward = 0":                             "Kubernetes needs this to be 1",
		"[nodes.sysctl]\nvm.swappiness = \"1\\nkernel.x = 2\"":                "one line",
		"[nodes.sysctl]\n'../../etc/passwd' = 1":                              "not the name of a sysctl",
		"[pools.worker]\nmaxPods = 200":                                       "pools/worker.yaml",
	} {
		s.refuses(settings, phrase)
	}
}
