package agent

import (
	"context"
	"errors"
	"fmt"

	"imgbuild/firstboot/internal/controlplane"
	"imgbuild/firstboot/internal/kubelet"
	"imgbuild/firstboot/internal/nodefile"
	"imgbuild/firstboot/internal/status"
	"imgbuild/internal/clusterspec"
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
	if !a.state.NameFixed {
		if offer := a.stickProfile(a.policy()); offer != nil {
			a.state.Stick = *offer.Profile
		}
		if err := a.setName(a.chooseName(), true); err != nil {
			return err
		}
	}
	return a.host.EnsureControlPlane(ctx, controlplane.Options{
		Name: a.state.Name, Cluster: *a.config.Cluster, Image: a.image, Adopt: a.adoptSpec,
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

// adoptSpec takes from the cluster's settings what the kubelet needs to register.
func (a *agent) adoptSpec(name string, spec clusterspec.Spec) error {
	dns, err := spec.DNSAddress()
	if err != nil {
		return fmt.Errorf("the cluster's service range is damaged (%w): build the image again", err)
	}
	a.kubelet.dns = kubelet.DNS{Servers: []string{dns.String()}, Domain: spec.Cluster.DNSDomain}
	a.schedulable = spec.Schedulable
	return a.setName(name, true)
}
