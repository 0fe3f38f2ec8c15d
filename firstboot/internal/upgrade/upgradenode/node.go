// Package upgradenode answers an upgrade's questions from systemd, the kubelet and the cluster. On
// a worker it has the kubelet's credential and no more, so it works on a stock cluster too.
package upgradenode

import (
	"context"
	"errors"
	"fmt"
	"time"

	"imgbuild/firstboot/internal/controlplane"
	"imgbuild/firstboot/internal/controlplane/preflight"
	"imgbuild/firstboot/internal/host/images"
	"imgbuild/firstboot/internal/kubeapi"
	"imgbuild/firstboot/internal/kubelet"
	"imgbuild/firstboot/internal/upgrade"
	"imgbuild/internal/api/release"
	"imgbuild/internal/kube/drain"
	"imgbuild/internal/kube/skew"
	"imgbuild/internal/sys/backoff"
	"imgbuild/internal/text/problem"
	"imgbuild/pkg/nodeconfig"
)

const (
	askTimeout   = 20 * time.Second
	drainTimeout = 10 * time.Minute
)

// Node is this machine.
type Node struct {
	Root  string
	Image nodeconfig.Image
	Host  Host
}

// Host runs programs, and knows systemd's units.
type Host interface {
	Run(ctx context.Context, program string, args ...string) (string, error)
	ActiveState(ctx context.Context, unit string) (string, error)
	Restarts(ctx context.Context, unit string) (uint32, error)
}

var errNotJoined = errors.New("the node has not joined")

// ask runs a request as the kubelet. server, if set, takes the place of the kubelet's own.
func (n Node) ask(ctx context.Context, server string, request func(ctx context.Context, client *kubeapi.Client, name string) error) error {
	identity, err := kubelet.LoadIdentity(n.Root)
	if err != nil {
		return errNotJoined
	}
	if server != "" {
		identity.Access.Server = server
	}
	client, err := kubeapi.New(identity.Access)
	if err != nil {
		return err
	}
	defer client.Close()
	ctx, cancel := context.WithTimeout(ctx, askTimeout)
	defer cancel()
	return request(ctx, client, identity.Name)
}

func (n Node) object(ctx context.Context, server string) (node *kubeapi.Node, err error) {
	err = n.ask(ctx, server, func(ctx context.Context, client *kubeapi.Client, name string) error {
		node, err = client.Node(ctx, name)
		return err
	})
	return node, err
}

func (n Node) isControlPlane() bool {
	return n.Image.Role == nodeconfig.ControlPlane && controlplane.IsMember(n.Root)
}

// CheckSkew passes on a machine that has not joined.
func (n Node) CheckSkew(ctx context.Context, version string) error {
	var servers, kubelets []skew.Node
	err := n.ask(ctx, "", func(ctx context.Context, client *kubeapi.Client, name string) (err error) {
		if n.isControlPlane() {
			servers, kubelets, err = controlplane.Versions(ctx, name)
			servers = append(servers, skew.Node{Name: name, Version: version})
			return err
		}
		running, err := client.Version(ctx)
		servers, kubelets = []skew.Node{{Name: "the API server", Version: running}}, []skew.Node{{Name: name, Version: version}}
		return err
	})
	if errors.Is(err, errNotJoined) {
		return nil
	} else if err != nil {
		return fmt.Errorf("a change to Kubernetes %s has to fit the cluster, which does not say its version: %w", skew.MinorOf(version), err)
	}
	return upgrade.Refuse(skew.Check(servers, kubelets))
}

// ShouldDrain is false for a node that somebody else has cordoned, which must stay so.
func (n Node) ShouldDrain(ctx context.Context, ownCordon bool) bool {
	if n.isControlPlane() {
		if controlPlanes, workers, err := controlplane.Versions(ctx, ""); err == nil && len(controlPlanes)+len(workers) == 1 {
			return false
		}
	}
	node, err := n.object(ctx, "")
	return err == nil && node != nil && (ownCordon || !node.Spec.Unschedulable)
}

// Drain cordons the node, and evicts its pods. A failure is final, or the node would close itself again and again.
func (n Node) Drain(ctx context.Context, waiting func(string)) error {
	var said string
	var pods *drain.Drain
	return upgrade.Refuse(backoff.Poll(ctx, drainTimeout, func() error {
		return n.ask(ctx, "", func(ctx context.Context, client *kubeapi.Client, name string) error {
			if pods == nil {
				pods = drain.New(name, drain.ForReboot)
			}
			blocker, err := client.Drain(ctx, pods)
			if err != nil || blocker == "" {
				return err
			}
			if blocker != said {
				said = blocker
				waiting(blocker)
			}
			backoff.Sleep(ctx, 2*time.Second)
			return problem.Errorf("the node did not drain in %s, as %s", drainTimeout, blocker).
				WithRemedy("make room for its pods elsewhere, or give 'imgbuild-firstboot upgrade' --no-drain")
		})
	}))
}

// Uncordon opens the node to pods.
func (n Node) Uncordon(ctx context.Context) error {
	err := n.ask(ctx, "", func(ctx context.Context, client *kubeapi.Client, name string) error {
		return client.Uncordon(ctx, name)
	})
	if errors.Is(err, errNotJoined) {
		return nil
	}
	return err
}

// HasBarePods is true also if the cluster does not say.
func (n Node) HasBarePods(ctx context.Context) bool {
	found := false
	err := n.ask(ctx, "", func(ctx context.Context, client *kubeapi.Client, name string) (err error) {
		found, err = client.HasBarePods(ctx, name)
		return err
	})
	return found || err != nil
}

// CheckQuorum passes on a worker.
func (n Node) CheckQuorum(ctx context.Context) error {
	if !n.isControlPlane() {
		return nil
	}
	return controlplane.CheckQuorumWithout(ctx)
}

// SaveSnapshot does nothing on a worker.
func (n Node) SaveSnapshot(ctx context.Context, from release.OS) error {
	if !n.isControlPlane() {
		return nil
	}
	return controlplane.SaveSnapshot(ctx, fmt.Sprintf("kubernetes-%s-%.12s", from.Kubernetes, from.Commit))
}

// CheckWhole tries what a control plane uses only once there is no way back.
func (n Node) CheckWhole(ctx context.Context, say func(string)) error {
	if !n.isControlPlane() {
		return nil
	}
	if _, err := n.Host.Run(ctx, "kubeadm", "version"); err != nil {
		return fmt.Errorf("its kubeadm does not run: %w", err)
	}
	if err := images.Check(ctx, n.Host.Run, n.Image.Containers); err != nil {
		return err
	}
	if running := upgrade.PodImage(n.Root, n.Image); running.Kubernetes == n.Image.Kubernetes && running.EtcdTag == n.Image.EtcdTag {
		return nil
	}
	err := controlplane.Preflight(ctx, n.Image, say)
	if _, rejected := errors.AsType[preflight.Rejection](err); rejected {
		return upgrade.Refuse(err)
	}
	return err
}
