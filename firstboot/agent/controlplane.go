package agent

import (
	"context"
	"errors"
	"fmt"
	"net/netip"

	"imgbuild/firstboot/internal/controlplane"
	"imgbuild/firstboot/internal/kubelet"
	"imgbuild/firstboot/internal/nodefile"
	"imgbuild/firstboot/internal/status"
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
		return errors.New("this controlplane image has no cluster: run 'imgbuild cluster init DIR', " +
			"then build or personalize the image with --cluster DIR")
	}
	if nodefile.Exists(a.root, nodeconfig.LiveMarkerPath) {
		a.report.Notice("live control plane", errors.New("it loses its cluster at power-off: use a raw or qcow2 image to keep one"))
	}
	var err error
	if a.kubelet.dns, err = ownDNS(*a.config.Cluster); err != nil {
		return err
	}
	if !a.state.NameFixed {
		if offer := a.stickProfile(a.policy()); offer != nil {
			a.state.Stick = *offer.Profile
		}
		if err := a.setName(a.chooseName(), true); err != nil {
			return err
		}
	}
	return a.host.EnsureControlPlane(ctx, controlplane.Options{
		Name: a.state.Name, Cluster: *a.config.Cluster, Image: a.image,
		Progress: func(doing string) { a.report.Set(status.Joining, "%s: %s", a.state.Name, doing) },
		StartKubelet: func(ctx context.Context) error {
			identity, err := kubelet.LoadIdentity(a.root)
			if err != nil {
				return err
			}
			return a.runKubelet(ctx, identity.Access.Server)
		},
	})
}

// ownDNS follows kubeadm, which gives DNS the tenth address of the service range.
func ownDNS(cluster nodeconfig.Cluster) (kubelet.DNS, error) {
	services, err := netip.ParsePrefix(cluster.ServiceSubnet)
	if err != nil {
		return kubelet.DNS{}, fmt.Errorf("the service range in %s is damaged (%w): build the image again", nodeconfig.ConfigPath, err)
	}
	address := services.Masked().Addr()
	for range 10 {
		address = address.Next()
	}
	return kubelet.DNS{Servers: []string{address.String()}, Domain: cluster.DNSDomain}, nil
}
