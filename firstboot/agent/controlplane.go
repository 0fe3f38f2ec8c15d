package agent

import (
	"cmp"
	"context"
	"net/netip"
	"sync/atomic"

	"imgbuild/firstboot/internal/controlplane"
	"imgbuild/firstboot/internal/diagnose"
	"imgbuild/firstboot/internal/diagnose/netcheck"
	"imgbuild/firstboot/internal/kubelet"
	"imgbuild/firstboot/internal/kubelet/manager"
	"imgbuild/firstboot/internal/prepare"
	"imgbuild/firstboot/internal/upgrade"
	"imgbuild/internal/api/clusterspec"
	"imgbuild/internal/text/problem"
	"imgbuild/pkg/nodeconfig"
)

// startControlPlane returns once a control plane serves. On a worker it does nothing.
func (a *agent) startControlPlane(ctx context.Context) error {
	node := a.node
	if !node.IsControlPlane() {
		return nil
	}
	if node.Config.Cluster == nil {
		return problem.New("this controlplane image has no cluster",
			"run 'imgbuild cluster init DIR', then build or personalize the image with --cluster DIR")
	}
	if node.IsLive() {
		node.Report.Notice("live control plane", problem.New("it loses its cluster at power-off", "use a raw or qcow2 image to keep one"))
	}
	if err := a.joiner.FixName(ctx); err != nil {
		return err
	}
	a.board.Update(func(s *diagnose.Snapshot) {
		s.Bootstrapping = true
		// One of several takes the time of those that serve already.
		if endpoint, several := controlplane.Endpoint(node.Root); several {
			s.Target, s.FollowsClock = netcheck.Target{Server: "https://" + endpoint, Pins: node.Join().CAPins}, true
		}
	})
	nodeCIDR, _ := netip.ParsePrefix(node.Config.Network.NodeCIDR) // It is usually unset.
	return a.host.EnsureControlPlane(ctx, controlplane.Options{
		Root: node.Root, Name: node.State.Name, Hardware: node.Hardware(),
		Live: node.IsLive(), NodeCIDR: nodeCIDR, Report: node.Report,
		Kubelet: controlPlaneKubelet{a.kubelet, a.preparer}, Versions: a.pods,
		Clock: a.leapGuard, Heartbeat: a.watchdog.controlPlane.beat,
	})
}

// controlPlaneKubelet is the kubelet as a control plane uses it.
type controlPlaneKubelet struct {
	*manager.Manager
	preparer *prepare.Preparer
}

func (k controlPlaneKubelet) Configure(name string, spec clusterspec.Spec) error {
	dns, err := spec.DNSAddress()
	if err != nil {
		return problem.Errorf("the cluster's service range is damaged (%w)", err).WithRemedy("build the image again")
	}
	k.DNS, k.Schedulable = kubelet.DNS{Servers: []string{dns.String()}, Domain: spec.Cluster.DNSDomain}, spec.Schedulable
	return k.Node.SetName(name, true)
}

func (k controlPlaneKubelet) Start(ctx context.Context) error {
	k.preparer.AwaitImages(ctx)
	certified, err := kubelet.LoadIdentity(k.Node.Root)
	if err := cmp.Or(ctx.Err(), err); err != nil {
		return err
	}
	return k.Run(ctx, certified.Access.Server)
}

// staticPods has the versions of a control plane's pods. After an upgrade they follow the OS once that is kept.
type staticPods struct {
	root string
	os   nodeconfig.Image
	// migrated says that the pods serve with the versions of this OS.
	migrated atomic.Bool
}

func (p *staticPods) Wanted() nodeconfig.Image { return upgrade.PodImage(p.root, p.os) }

func (p *staticPods) Serving(image nodeconfig.Image) {
	p.migrated.Store(image.Kubernetes == p.os.Kubernetes && image.EtcdTag == p.os.EtcdTag)
}
