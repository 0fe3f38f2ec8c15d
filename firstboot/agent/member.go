package agent

import (
	"context"
	"errors"
	"path/filepath"
	"reflect"
	"strings"
	"time"

	"imgbuild/firstboot/internal/host/nodefile"
	"imgbuild/firstboot/internal/join/trust"
	"imgbuild/firstboot/internal/kubeapi"
	"imgbuild/firstboot/internal/kubelet"
	"imgbuild/firstboot/internal/status"
	"imgbuild/internal/api/diagnosis"
	"imgbuild/internal/api/enrol"
	"imgbuild/internal/osimage/configarea"
	"imgbuild/pkg/nodeconfig"
)

// readyTicks is the time between two looks at a Node that is Ready.
const readyTicks = 10

// membership is what the agent has learnt with the kubelet's current certificate.
type membership struct {
	identity kubelet.Identity
	client   *kubeapi.Client
	// since is when it was taken up.
	since time.Time

	rejected, registered, tidied, ready bool
	// lifted says that the name of a revoked node is open again.
	lifted bool
	// missingSince is when the kubelet last had the chance to register a Node that is absent.
	missingSince time.Time
	denied       denialTimer
	pods         podStopper
	// trouble is what the last look at the Node has shown.
	trouble diagnosis.Diagnosis

	dnsRead bool
	published
}

// pause is the time until the next step. Files and sticks are cheap to look at, and the
// API server is shared.
func (a *agent) pause() time.Duration {
	if a.search.attempt != nil {
		return a.tick / 5
	} else if a.member.client == nil {
		return a.tick / 2
	}
	if _, upgrading := a.releases.Report(); a.member.ready && !upgrading {
		return readyTicks * a.tick
	}
	// A join takes moments, and one that does not slows down.
	return min(max(a.tick/5, time.Since(a.member.since)/8), 2*a.tick)
}

// enter takes up a certificate: at boot, after a join, and after each rotation.
func (a *agent) enter(identity kubelet.Identity) error {
	a.leave()
	a.state.CAPins = trust.Pins(identity.Access.CA)
	if err := a.setName(identity.Name, true); err != nil {
		return err
	}
	client, err := kubeapi.New(identity.Access)
	if err != nil {
		return err
	}
	a.member, a.search.attempt = membership{identity: identity, client: client, since: time.Now()}, nil
	a.report.Identify(identity.Name, identity.Access.Server)
	a.report.Notice("kubelet", nil)
	a.updateChart()
	return nil
}

func (a *agent) leave() {
	if a.member.client != nil {
		a.member.client.Close()
	}
	a.member = membership{}
}

// tend is a step of a node that has a certificate.
func (a *agent) tend(ctx context.Context, identity kubelet.Identity) error {
	m := &a.member
	if !reflect.DeepEqual(identity, m.identity) {
		if err := a.enter(identity); err != nil {
			return err
		}
	}
	if a.state.Revoked {
		return a.tendRevoked(ctx)
	}
	a.takeStickLabels()
	a.takeStickNetwork(ctx)
	// Before any request: pods run, and the kubelet keeps trying, while the API is down.
	if err := a.runKubelet(ctx, identity.Access.Server); err != nil {
		return err
	}
	node, err := m.client.Node(ctx, identity.Name)
	m.ready = false
	m.rejected = m.denied.expired(err, deniedTicks*a.tick) || errors.Is(err, kubeapi.ErrRejected)
	if kubeapi.IsRevoked(err) && !a.isControlPlane() {
		return a.setRevoked(ctx, true)
	}
	if m.rejected && !a.isControlPlane() {
		m.tidied = false
		return a.seek(ctx, "has a certificate that its cluster rejects, and needs a new credential")
	}
	if err == nil && node == nil {
		return a.tendMissing(ctx)
	}
	if err == nil {
		m.registered, m.missingSince = true, time.Time{}
		a.tidy(ctx)
		a.report.Notice("labels", a.syncLabels(ctx, node))
		a.exchangeRelease(ctx, node)
		err = a.followCluster(ctx, node)
		a.tellCluster(ctx, node)
	}
	if ctx.Err() == nil {
		a.reportNode(ctx, node, err)
	}
	if err != nil {
		return nil //nolint:nilerr // the state says it
	}
	if a.reportedThisBoot(node) {
		a.followPoolOf(ctx, node)
	}
	return nil
}

// reportNode sets the state from the Node, or from why it could not be read or followed.
func (a *agent) reportNode(ctx context.Context, node *kubeapi.Node, failure error) {
	m, name := &a.member, a.state.Name
	switch found := a.report.Current().Diagnosis; {
	case failure != nil && found.Code == diagnosis.DiskFull: // The failure would blame the network.
		a.report.Set(status.Joined, "%s: %v", name, found)
	case failure != nil:
		m.trouble = diagnosis.FromError(diagnosis.ControlPlane, failure, "see the control plane")
		a.report.Set(status.Joined, "%s: %v", name, failure)
	case node == nil && m.registered:
		m.trouble = diagnosis.New(diagnosis.NodeMissing, "it registers again by itself, so switch it off to keep it away", "its Node was deleted")
		a.report.Set(status.Joined, "%s was deleted from the cluster, and registers again in two minutes", name)
	case node == nil || !a.reportedThisBoot(node):
		a.checkKubelet(ctx)
		m.trouble = diagnosis.New(diagnosis.Kubelet, "see 'journalctl -u kubelet'", "the kubelet does not report to the cluster")
		a.report.Set(status.Joined, "%s has its certificate, and waits for the kubelet to report", name)
	case node.Ready().Status == "True":
		m.ready, m.trouble = true, diagnosis.Diagnosis{}
		a.report.Notice("kubelet", nil)
		a.report.Set(status.Ready, "%s is a node of %s", name, m.identity.Access.Server)
	default:
		a.checkKubelet(ctx)
		m.trouble = a.whyNotReady(node)
		a.report.Set(status.Joined, "%s %s", name, strings.TrimPrefix(m.trouble.Cause, "it "))
	}
}

// reportedThisBoot sees through a Node that is still Ready from before a power cycle.
func (a *agent) reportedThisBoot(node *kubeapi.Node) bool {
	agrees := func(reported, path string) bool {
		own := nodefile.Text(a.root, path)
		return own == "" || own == reported
	}
	info := node.Status.NodeInfo
	return agrees(info.BootID, "proc/sys/kernel/random/boot_id") && agrees(info.MachineID, "etc/machine-id")
}

func (a *agent) whyNotReady(node *kubeapi.Node) diagnosis.Diagnosis {
	message := node.Ready().Message
	switch {
	case strings.Contains(message, "container runtime is down"), strings.Contains(message, "pleg was last seen active"):
		return diagnosis.New(diagnosis.Runtime, "see 'journalctl -u containerd'", "it is not Ready: containerd does not answer")
	case !strings.Contains(message, "NetworkPluginNotReady"):
		return diagnosis.New(diagnosis.Kubelet, "see 'journalctl -u kubelet'", "it is not Ready: %s", message)
	case a.member.blank:
		return diagnosis.New(diagnosis.CNI, "see 'journalctl -u imgbuild-controller' on a control plane", "it waits for imgbuild-controller to publish the cluster's settings")
	case !a.member.bridged:
		return diagnosis.New(diagnosis.CNI, "install one, and check its pod on this node", "it waits for the cluster's network add-on")
	case len(node.Spec.PodCIDRs) == 0:
		return diagnosis.New(diagnosis.CNI, "check that the pod subnet has room for one more node", "it waits for the controller manager to give it a pod range")
	}
	return diagnosis.New(diagnosis.CNI, "see the notices of 'imgbuild-firstboot status'", "it waits for its pod network to start")
}

// tidy removes the bootstrap credential from the machine, now that the certificate works.
func (a *agent) tidy(ctx context.Context) {
	if a.member.tidied {
		return
	}
	a.watch(ctx, false)
	err := kubelet.FlushIdentity(a.root)
	if err == nil {
		err = errors.Join(
			nodefile.Remove(filepath.Join(a.root, kubelet.BootstrapPath)),
			nodefile.Remove(filepath.Join(a.root, nodeconfig.BootstrapKubeconfigPath)))
		// A live machine's medium has the fleet key anyway.
		if !a.isLive() {
			err = errors.Join(err, nodefile.Remove(filepath.Join(a.root, enrol.FleetKeyPath)))
		}
		if nodefile.Exists(a.root, nodeconfig.ConfigPartitionPath) && !a.isLive() {
			err = errors.Join(err, configarea.ErasePartition(filepath.Join(a.root, nodeconfig.ConfigPartitionPath)))
		}
	}
	a.report.Notice("erasing the bootstrap credential", err)
	a.member.tidied = err == nil
}
