//go:build integration && e2e

package baddays

import (
	"errors"
	"fmt"
	"math/rand/v2"
	"os"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"imgbuild/ci/internal/kube"
	"imgbuild/ci/internal/nsnode"
	"imgbuild/internal/api/clusterstate"
	"imgbuild/internal/api/enrol"
)

const (
	killers   = 5
	killsEach = 40
)

// Each run is a whole join, with a new device key and one SIGKILL. A kill that comes after Ready does not count.
func TestAgentIsKilledInMidJoin(t *testing.T) {
	s := newSite(t)
	image, tests := s.worker.Personalize(t, "--cluster", s.dir), map[string]func(*testing.T){}
	for seed := range uint64(killers) {
		tests[fmt.Sprint("seed ", seed)] = func(t *testing.T) {
			s.killAgent(t, nsnode.Start(t, s.lan, image, nsnode.Options{}), rand.New(rand.NewPCG(seed, 0)))
		}
	}
	runTogether(t, tests)
}

func (s *site) killAgent(t *testing.T, node *nsnode.Node, random *rand.Rand) {
	name := waitReady(t, node)
	node.WriteFile(t, "/etc/systemd/system/imgbuild-firstboot.service.d/quick.conf", []byte("[Service]\nRestartSec=10ms\n"))
	node.Run(t, "systemctl", "daemon-reload")
	began := s.joinAnew(t, node, name)
	waitReady(t, node)
	span, stages := time.Since(began), map[string]int{}
	for run, kills := 1, 0; kills < killsEach; run++ {
		if run > 3*killsEach {
			t.Fatalf("only %d of %d kills came before Ready", kills, run)
		}
		moment := time.Duration(random.Float64() * float64(span))
		time.Sleep(time.Until(s.joinAnew(t, node, name).Add(moment)))
		status, _ := readStatus(node)
		if status.State != "Ready" {
			node.Run(t, "systemctl", "kill", "--signal=KILL", "--kill-whom=main", "imgbuild-firstboot")
			s.api.Expect(t, node.Shell, "systemctl show --property=NRestarts imgbuild-firstboot", "NRestarts=1")
			kills, stages[status.State] = kills+1, stages[status.State]+1
		}
		if again := waitReady(t, node); again != name {
			t.Fatalf("run %d, killed after %s: %s has come up as %s", run, moment, name, again)
		}
		s.api.WaitNode(t, name, kube.Ready)
		var names []string
		for _, other := range s.api.Nodes(t) {
			if other.Status.NodeInfo.MachineID == strings.TrimSpace(string(node.ReadFile(t, "/etc/machine-id"))) {
				names = append(names, other.Name)
			}
		}
		if len(names) != 1 {
			t.Fatalf("run %d, killed after %s: the machine has the Nodes %v", run, moment, names)
		}
	}
	t.Logf("a join takes %s; kills by stage: %v", span.Round(time.Millisecond), stages)
}

// joinAnew makes the machine and the cluster forget each other, and returns when the agent has started.
func (s *site) joinAnew(t *testing.T, node *nsnode.Node, name string) time.Time {
	node.Run(t, "sh", "-ec", `systemctl stop imgbuild-firstboot kubelet
		rm -rf /var/lib/imgbuild/* /var/lib/kubelet/pki /var/lib/kubelet/*.* /etc/kubernetes/*.conf /etc/kubernetes/pki /etc/hostname /etc/cni/net.d/* /run/imgbuild/status.json`)
	// The Node goes first, or the controller would make its record again.
	for _, path := range []string{"/api/v1/nodes/" + name, "/api/v1/namespaces/" + clusterstate.Namespace + "/configmaps/" + clusterstate.MachineName(name)} {
		if err := s.api.Delete(path); !errors.Is(err, kube.ErrNotFound) {
			must(t, err)
		}
	}
	key, err := os.ReadFile(filepath.Join(s.dir, "secrets/fleet.key"))
	must(t, err)
	node.WriteFile(t, enrol.FleetKeyPath, key)
	node.Run(t, "systemctl", "start", "imgbuild-firstboot")
	return time.Now()
}
