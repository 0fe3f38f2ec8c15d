package agent

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"net/netip"

	"imgbuild/firstboot/internal/controlplane"
	"imgbuild/firstboot/internal/diagnose/netcheck"
	"imgbuild/firstboot/internal/host/hardware"
	"imgbuild/firstboot/internal/kubelet"
	"imgbuild/firstboot/internal/upgrade"
	"imgbuild/internal/api/clusterspec"
	"imgbuild/internal/text/problem"
	"imgbuild/pkg/nodeconfig"
)

var controlPlaneTaint = nodeconfig.Taint{Key: "node-role.kubernetes.io/control-plane", Effect: "NoSchedule"}

// isControlPlane is false for a copied disk, whose etcd would be a second cluster with the
// keys and the address of the first.
func (a *agent) isControlPlane() bool {
	return a.image.Role == nodeconfig.ControlPlane && !a.isClone()
}

func (a *agent) bringUpControlPlane(ctx context.Context) error {
	if !a.isControlPlane() {
		return nil
	}
	if a.config.Cluster == nil {
		return problem.New("this controlplane image has no cluster",
			"run 'imgbuild cluster init DIR', then build or personalize the image with --cluster DIR")
	}
	if a.isLive() {
		a.report.Notice("live control plane", problem.New("it loses its cluster at power-off", "use a raw or qcow2 image to keep one"))
	}
	a.takeStickNetwork(ctx)
	if !a.state.NameFixed {
		if offer := a.stickProfile(a.policy()); offer != nil {
			a.state.Stick = *offer.Profile
		}
		if err := a.setName(a.chooseName(), true); err != nil {
			return err
		}
	}
	a.doctor.note(func(c *chart) {
		// One of several takes the time of those that serve already.
		if c.founding = true; a.join.Endpoint != "" && controlplane.HasPeers(a.root) {
			c.target, c.followsClock = netcheck.Target{Server: "https://" + a.join.Endpoint, Pins: a.join.CAPins}, true
		}
	})
	nodeCIDR, _ := netip.ParsePrefix(a.config.Network.NodeCIDR) // It is usually unset.
	return a.host.EnsureControlPlane(ctx, controlplane.Options{
		Name: a.state.Name, Hardware: clusterspec.Hardware(hardware.ReadID(a.root)), Live: a.isLive(), NodeCIDR: nodeCIDR,
		Cluster: *a.config.Cluster, Report: a.report, Adopt: a.adoptSpec, GuardClock: a.guardClock,
		PodImage: func() nodeconfig.Image { return upgrade.PodImage(a.root, a.image) }, Serves: a.noteServing,
		StartKubelet: func(ctx context.Context) error {
			a.awaitImages(ctx)
			identity, err := kubelet.LoadIdentity(a.root)
			if err := cmp.Or(ctx.Err(), err); err != nil {
				return err
			}
			return a.runKubelet(ctx, identity.Access.Server)
		},
	})
}

// adoptSpec takes from the cluster's settings what the kubelet needs to register.
func (a *agent) adoptSpec(name string, spec clusterspec.Spec) error {
	dns, err := spec.DNSAddress()
	if err != nil {
		return problem.Errorf("the cluster's service range is damaged (%w)", err).WithRemedy("build the image again")
	}
	a.kubelet.dns = kubelet.DNS{Servers: []string{dns.String()}, Domain: spec.Cluster.DNSDomain}
	a.schedulable = spec.Schedulable
	return a.setName(name, true)
}

// rejoin keeps the agent from acting on its record while that changes.
func rejoin(ctx context.Context, root string, host host, out io.Writer) error {
	if err := controlplane.CheckRemoved(root); err != nil {
		return err
	}
	if err := host.Stop(ctx, agentUnit); err != nil {
		return err
	}
	if err := errors.Join(controlplane.Rejoin(root), host.Start(ctx, agentUnit)); err != nil {
		return err
	}
	_, err := fmt.Fprintln(out, "The old etcd data is set aside, and this machine joins as a new member. 'imgbuild-firstboot status' shows how far it is.")
	return err
}

func checkAPI(ctx context.Context, server string) error {
	address, err := netip.ParseAddrPort(server)
	if err != nil {
		return problem.Errorf("%q is not an IP address with a port", server).WithRemedy("give one like 192.168.1.11:6443")
	}
	return controlplane.CheckAPI(ctx, address)
}
