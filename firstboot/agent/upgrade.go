package agent

import (
	"context"

	"imgbuild/firstboot/internal/host/images"
	"imgbuild/firstboot/internal/join/source"
	"imgbuild/firstboot/internal/kubeapi"
	"imgbuild/firstboot/internal/upgrade"
	"imgbuild/firstboot/internal/upgrade/upgradenode"
	"imgbuild/internal/api/clusterstate"
	"imgbuild/pkg/nodeconfig"
)

func (a *agent) upgradable(say func(string)) *upgrade.Machine {
	return &upgrade.Machine{Root: a.root, Image: a.image, Keys: a.config.ReleaseKeys, Host: a.host, Tick: a.tick, Say: say,
		Node: upgradenode.Node{Root: a.root, Image: a.image, Host: a.host}}
}

// followReleases starts before a control plane is up, so that a stick can mend one that never is.
func (a *agent) followReleases(ctx context.Context) error {
	a.releases = &upgrade.Follower{
		Machine: a.upgradable(func(line string) { a.report.Say("Upgrade: " + line) }), Notice: a.report.Notice,
		Sticks: source.NewVisitor(source.Options{Root: a.root, Run: a.host.Run}).Visit,
		Tidy:   func(ctx context.Context) error { return images.Prune(ctx, a.host.Run, a.image.Containers) },
	}
	if a.isControlPlane() {
		a.releases.Migrated = a.migrated.Load
	}
	a.background.Go(func() { a.releases.Run(ctx) })
	return nil
}

// noteServing is told by a control plane which versions it runs.
func (a *agent) noteServing(image nodeconfig.Image) {
	a.migrated.Store(image.Kubernetes == a.image.Kubernetes && image.EtcdTag == a.image.EtcdTag)
}

// exchangeRelease takes the controller's order from the Node, and puts the node's report there.
func (a *agent) exchangeRelease(ctx context.Context, node *kubeapi.Node) {
	a.releases.Obey(node.Metadata.Annotations[clusterstate.OrderAnnotation])
	var err error
	if report, _ := a.releases.Report(); report != "" && report != node.Metadata.Annotations[clusterstate.ReleaseAnnotation] {
		err = a.member.client.PatchNode(ctx, a.state.Name, kubeapi.Metadata{Annotations: map[string]*string{clusterstate.ReleaseAnnotation: &report}})
	}
	a.notice(ctx, "annotation "+clusterstate.ReleaseAnnotation, err)
}
