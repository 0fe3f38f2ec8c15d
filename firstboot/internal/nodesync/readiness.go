package nodesync

import (
	"context"
	"strings"
	"time"

	"imgbuild/firstboot/internal/diagnose"
	"imgbuild/firstboot/internal/diagnose/netcheck"
	"imgbuild/firstboot/internal/kubeapi"
	"imgbuild/firstboot/internal/status"
	"imgbuild/internal/api/clusterstate"
	"imgbuild/internal/api/diagnosis"
	"imgbuild/internal/sys/fileio"
)

// How long a Node may wait for its kubelet, and for anything else, before that counts as a fault.
const kubeletTimeout, clusterTimeout = 90 * time.Second, 30 * time.Second

const bootIDPath = "proc/sys/kernel/random/boot_id"

// Describe adds to a snapshot what the Node waits for.
func (s *Session) Describe(snapshot *diagnose.Snapshot) {
	if s.Node.IsControlPlane() {
		snapshot.Target = netcheck.TargetOf(s.certified.Access)
	}
	if snapshot.Blocker.Found() || snapshot.Wait.Found() {
		return
	}
	snapshot.Wait, snapshot.WaitTimeout = s.trouble, clusterTimeout
	if s.trouble.Code == diagnosis.Kubelet {
		snapshot.WaitTimeout = kubeletTimeout
	}
}

// reportNode sets the state from the Node, or from why it could not be read or followed.
func (s *Session) reportNode(ctx context.Context, node *kubeapi.Node, failure error) {
	name := s.Node.State.Name
	switch found := s.Node.Report.Current().Diagnosis; {
	case ctx.Err() != nil:
	case failure != nil && found.Code == diagnosis.DiskFull: // The failure would blame the network.
		s.Node.Report.Set(status.Joined, "%s: %v", name, found)
	case failure != nil:
		s.trouble = diagnosis.FromError(diagnosis.ControlPlane, failure, "see the control plane")
		s.Node.Report.Set(status.Joined, "%s: %v", name, failure)
	case node == nil && s.registered:
		s.trouble = diagnosis.New(diagnosis.NodeMissing, "it registers again by itself, so switch it off to keep it away", "its Node was deleted")
		s.Node.Report.Set(status.Joined, "%s was deleted from the cluster, and registers again in two minutes", name)
	case node == nil || !s.reportedThisBoot(node):
		s.Kubelet.NoticeIfStopped(ctx)
		s.trouble = diagnosis.New(diagnosis.Kubelet, "see 'journalctl -u kubelet'", "the kubelet does not report to the cluster")
		s.Node.Report.Set(status.Joined, "%s has its certificate, and waits for the kubelet to report", name)
	case node.Ready().Status == "True":
		s.ready, s.trouble = true, diagnosis.Diagnosis{}
		s.Kubelet.ClearNotice()
		s.Node.Report.Set(status.Ready, "%s is a node of %s", name, s.certified.Access.Server)
	default:
		s.Kubelet.NoticeIfStopped(ctx)
		s.trouble = s.whyNotReady(node)
		s.Node.Report.Set(status.Joined, "%s %s", name, strings.TrimPrefix(s.trouble.Cause, "it "))
	}
}

// reportedThisBoot sees through a Node that is still Ready from before a power cycle.
func (s *Session) reportedThisBoot(node *kubeapi.Node) bool {
	agrees := func(reported, path string) bool {
		own := fileio.Text(s.Node.Root, path)
		return own == "" || own == reported
	}
	info := node.Status.NodeInfo
	return agrees(info.BootID, bootIDPath) && agrees(info.MachineID, "etc/machine-id")
}

func (s *Session) whyNotReady(node *kubeapi.Node) diagnosis.Diagnosis {
	message := node.Ready().Message
	switch {
	case strings.Contains(message, "container runtime is down"), strings.Contains(message, "pleg was last seen active"):
		return diagnosis.New(diagnosis.Runtime, "see 'journalctl -u containerd'", "it is not Ready: containerd does not answer")
	case !strings.Contains(message, "NetworkPluginNotReady"):
		return diagnosis.New(diagnosis.Kubelet, "see 'journalctl -u kubelet'", "it is not Ready: %s", message)
	case s.blank:
		return diagnosis.New(diagnosis.CNI, "see 'journalctl -u imgbuild-controller' on a control plane",
			"it waits for imgbuild-controller to publish the cluster's settings")
	case !s.bridged:
		return diagnosis.New(diagnosis.CNI, "install one, and check its pod on this node", "it waits for the cluster's network add-on")
	case len(node.Spec.PodCIDRs) == 0:
		return diagnosis.New(diagnosis.CNI, "check that the controller manager runs, and that the pod subnet has room for one more node",
			"it waits for the controller manager to give it a pod range")
	}
	return diagnosis.New(diagnosis.CNI, "see the notices of 'imgbuild-firstboot status'", "it waits for its pod network to start")
}

// publishDiagnosis puts the diagnosis on the Node, and makes an event of each that the cluster has not heard.
func (s *Session) publishDiagnosis(ctx context.Context, node *kubeapi.Node) {
	s.annotate(ctx, node, clusterstate.DiagnosisAnnotation, s.Node.Report.Current().Diagnosis.String())
	for _, event := range s.Board.TakeEvents() {
		// By its age, since the clock may have been the fault. An event is not worth a second try.
		_ = s.client.Warn(ctx, s.certified.Name, "Diagnosis", status.OneLine(event.String()), time.Now().Add(-time.Since(event.At)))
	}
}
