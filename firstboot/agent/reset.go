package agent

import (
	"context"
	"errors"
	"fmt"
	"os"
	"path/filepath"

	"imgbuild/firstboot/internal/host/nodefile"
	"imgbuild/firstboot/internal/identity/state"
	"imgbuild/firstboot/internal/kubelet"
	"imgbuild/firstboot/internal/kubelet/poolconfig"
	"imgbuild/firstboot/internal/nodesync/truststore"
	"imgbuild/internal/api/enrol"
	"imgbuild/internal/osimage/distro"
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
func (p program) reset(ctx context.Context) error {
	a, err := p.openNode()
	switch {
	case err != nil:
		return err
	case a.image.Role == nodeconfig.ControlPlane:
		return problem.New("a control plane holds its cluster's keys and data", "run 'imgbuild cluster remove-member', and image it anew")
	case a.isLive():
		return problem.New("a live system keeps nothing", "boot it from an image for the other cluster")
	}
	if err := errors.Join(p.host.Stop(ctx, agentUnit), p.host.Stop(ctx, kubelet.Unit)); err != nil {
		return err
	}
	if err := a.forgetCluster(ctx); err != nil {
		return errors.Join(problem.Errorf("%w", err).WithRemedy("mend that, and run this again"), p.host.Start(ctx, agentUnit))
	}
	fmt.Fprintln(p.stdout, "This machine has left its cluster, and reboots. The next credential that it is given chooses its new one.\n"+
		"Remove it from the old one with 'imgbuild nodes revoke' or 'kubectl delete node'.")
	return p.host.Reboot(ctx)
}

func (a *agent) forgetCluster(ctx context.Context) error {
	saved, err := state.Load(a.root)
	if err != nil {
		return err
	}
	for _, path := range clusterPaths {
		if err := nodefile.Remove(filepath.Join(a.root, path)); err != nil {
			return err
		}
	}
	store := truststore.Store{Root: a.root, Distro: distro.Of(a.image.Distro), Run: a.host.Run, Reload: func(context.Context) error { return nil }}
	if err := errors.Join(os.RemoveAll(filepath.Join(a.root, kubelet.CertDir)), kubelet.RemoveCheckpoints(a.root), store.Sync(ctx, "")); err != nil {
		return err
	}
	saved.Identity, saved.CAPins, saved.Endpoint, saved.Reset = state.Identity{}, nil, "", true
	return saved.Save(a.root)
}
