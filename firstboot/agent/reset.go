package agent

import (
	"context"
	"errors"
	"fmt"
	"os"
	"path/filepath"

	"imgbuild/firstboot/internal/host/systemd"
	"imgbuild/firstboot/internal/identity"
	"imgbuild/firstboot/internal/identity/state"
	"imgbuild/firstboot/internal/kubelet"
	"imgbuild/firstboot/internal/kubelet/poolconfig"
	"imgbuild/firstboot/internal/nodesync/hostconfig"
	"imgbuild/firstboot/internal/nodesync/truststore"
	"imgbuild/internal/api/backup"
	"imgbuild/internal/api/enrol"
	"imgbuild/internal/osimage/distro"
	"imgbuild/internal/sys/fileio"
	"imgbuild/internal/text/problem"
	"imgbuild/pkg/nodeconfig"
)

// clusterPaths tie a worker to its cluster. Without the first it counts as not joined.
var clusterPaths = []string{
	kubelet.KubeconfigPath, kubelet.BootstrapPath, kubelet.CAPath, kubelet.PoolPath, kubelet.ConfigPath,
	nodeconfig.BootstrapKubeconfigPath, enrol.FleetKeyPath, poolconfig.Path,
}

// reset has a worker forget its cluster. It keeps its name, its network and its device key, by which
// that cluster would know it again. After a power cut it is in the old cluster still, or in none.
func (p program) reset(ctx context.Context, node *identity.Node) error {
	switch {
	case node.Image.Role == nodeconfig.ControlPlane:
		return problem.New("a control plane holds its cluster's keys and data", "run 'imgbuild cluster remove-member', and image it anew")
	case node.IsLive():
		return problem.New("a live system keeps nothing", "boot it from an image for the other cluster")
	}
	if err := errors.Join(p.host.Stop(ctx, systemd.AgentUnit), p.host.Stop(ctx, kubelet.Unit)); err != nil {
		return err
	}
	if err := p.forgetCluster(ctx, node); err != nil {
		return errors.Join(problem.Errorf("%w", err).WithRemedy("correct that, and run this again"), p.host.Start(ctx, systemd.AgentUnit))
	}
	fmt.Fprintln(p.stdout, "This machine has left its cluster, and reboots. The next credential that it is given chooses its new one.\n"+
		"Remove it from the old one with 'imgbuild nodes revoke' or 'kubectl delete node'.")
	return p.host.Reboot(ctx)
}

func (p program) forgetCluster(ctx context.Context, node *identity.Node) error {
	saved, err := state.Load(p.root)
	if err != nil {
		return err
	}
	for _, path := range clusterPaths {
		if err := fileio.Remove(filepath.Join(p.root, path)); err != nil {
			return err
		}
	}
	node.State = saved
	settings := hostconfig.Keeper{Node: node, Run: p.host.Run}
	if err := errors.Join(settings.Forget(ctx), os.RemoveAll(filepath.Join(p.root, backup.Dir))); err != nil {
		return err
	}
	store := truststore.Store{Root: p.root, Distro: distro.Of(node.Image.Distro), Run: p.host.Run,
		Reload: func(context.Context) error { return nil }}
	if err := errors.Join(os.RemoveAll(filepath.Join(p.root, kubelet.CertDir)), kubelet.RemoveCheckpoints(p.root), store.Sync(ctx, "")); err != nil {
		return err
	}
	saved.Identity, saved.CAPins, saved.Endpoint, saved.NextEndpoint, saved.Reset = state.Identity{}, nil, "", "", true
	return saved.Save(p.root)
}
