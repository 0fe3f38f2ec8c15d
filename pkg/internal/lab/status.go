package lab

import (
	"cmp"
	"context"
	"fmt"
	"regexp"
	"strings"
	"time"

	"imgbuild/internal/kube/kubeclient"
	"imgbuild/internal/text/terminal"
	"imgbuild/pkg/internal/vm"
	"imgbuild/pkg/nodeconfig"
)

// Status is a lab as it is now.
type Status struct {
	Name     string `json:"name"`
	Provider string `json:"provider"`
	KVM      bool   `json:"kvm"`
	// Network is libvirt's name for it.
	Network    string `json:"network,omitempty"`
	Cluster    string `json:"cluster"`
	Kubeconfig string `json:"kubeconfig"`
	SSHKey     string `json:"sshKey"`
	APIProblem string `json:"apiProblem,omitempty"`
	Nodes      []Node `json:"nodes"`
}

// Node is one machine.
type Node struct {
	Name    string          `json:"name"`
	Role    nodeconfig.Role `json:"role"`
	Address string          `json:"address"`
	// Machine is "running", "stopped" or "missing".
	Machine string `json:"machine"`
	Ready   bool   `json:"ready"`
	// Says is the agent's last word on the console.
	Says string `json:"says,omitempty"`

	heartbeat time.Time
}

const running = "running"

// Status asks the provider, the consoles and the API.
func (l *Lab) Status(ctx context.Context) (Status, error) {
	if err := l.open(ctx); err != nil {
		return Status{}, err
	}
	return l.observe(ctx, l.wanted())
}

func (l *Lab) observe(ctx context.Context, plans []machinePlan) (Status, error) {
	status := Status{Name: l.owner.Name, Provider: l.state.Provider, KVM: l.state.KVM != nil && *l.state.KVM,
		Cluster: l.path(clusterDir), Kubeconfig: l.path(kubeconfigFile), SSHKey: l.path(keyFile)}
	if l.state.usesLibvirt() {
		status.Network = l.owner.String()
	}
	existing, err := l.machines(ctx)
	if err != nil {
		return status, err
	}
	_, nodes, err := l.askAPI(ctx, existing)
	if err != nil {
		status.APIProblem = err.Error()
	}
	for _, s := range plans {
		m := existing[s.Name]
		console, _ := l.provider.Console(ctx, s.Name) // It may have none yet.
		status.Nodes = append(status.Nodes, Node{Name: s.Name, Role: s.role, Address: s.Address.String(), Machine: describe(m),
			Ready: m.Running && kubeclient.IsReady(nodes[s.Name]), Says: lastWord(console), heartbeat: kubeclient.ReadyCondition(nodes[s.Name]).LastHeartbeatTime.Time})
	}
	return status, nil
}

func describe(m vm.Machine) string {
	switch {
	case m.Running:
		return running
	case m.Name != "":
		return "stopped"
	}
	return "missing"
}

// statusLine matches a whole line of the agent's, or of the initramfs.
var statusLine = regexp.MustCompile(`imgbuild: ((?:Starting|Waiting|Joining|Joined|Ready|Failed|first boot|boot failed)\b.*)\n`)

func lastWord(console []byte) string {
	lines := statusLine.FindAllSubmatch(console, -1)
	if len(lines) == 0 {
		return ""
	}
	return terminal.Words(string(lines[len(lines)-1][1]))
}

// await shows each node's progress until all are Ready. A Node that was there before its
// machine started counts once it has reported since.
func (l *Lab) await(ctx context.Context, plans []machinePlan, started map[string]time.Time, timeout time.Duration) error {
	interval := 2 * time.Second // Emulated guests need the cores.
	if l.state.Provider == Namespace {
		interval = 200 * time.Millisecond
	}
	shown := map[string]string{}
	for start := time.Now(); ctx.Err() == nil; time.Sleep(interval) {
		status, err := l.observe(ctx, plans)
		if err != nil {
			return err
		}
		var behind []string
		for _, node := range status.Nodes {
			line := node.Says
			switch ready := node.Ready && (node.heartbeat.After(started[node.Name]) || strings.HasPrefix(line, "Ready")); {
			case node.Machine != running:
				return fmt.Errorf("the machine %s is %s, and last said %q", node.Name, node.Machine, line)
			case strings.HasPrefix(line, "boot failed"):
				return fmt.Errorf("%s: %s", node.Name, line)
			case ready:
				line = "Ready"
			case line == "":
				line = cmp.Or(shown[node.Name], "booting")
				fallthrough
			default:
				behind = append(behind, node.Name+": "+line)
			}
			if shown[node.Name] != line {
				shown[node.Name] = line
				l.say("[%3.0f s] %s: %s", time.Since(start).Seconds(), node.Name, line)
			}
		}
		if len(behind) == 0 {
			return nil
		} else if time.Since(start) > timeout {
			return fmt.Errorf("not all nodes were Ready in %s; they go on trying, and 'imgbuild lab up' waits again:\n  %s",
				timeout, strings.TrimSpace(strings.Join(append(behind, status.APIProblem), "\n  ")))
		}
	}
	return ctx.Err()
}
