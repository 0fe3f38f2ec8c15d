package nodesync

import (
	"cmp"
	"context"

	"imgbuild/firstboot/internal/kubeapi"
	"imgbuild/firstboot/internal/kubelet/manager"
	"imgbuild/firstboot/internal/nodesync/hostconfig"
	"imgbuild/firstboot/internal/status"
	"imgbuild/internal/api/clusterstate"
)

const hostSubject = "node settings"

// verdict is what has become of an order.
type verdict struct {
	order   string
	refused bool
	problem error
}

// followSetup may take as long as a trial, so it comes after the state has been reported. It is the last part of the
// settings, and so it tells the cluster what the node has.
func (s *Session) followSetup(ctx context.Context, node *kubeapi.Node) {
	if !seenByController(node) {
		return
	}
	pool := cmp.Or(node.Metadata.Labels[clusterstate.PoolLabel], string(s.Node.Image.Role))
	report := clusterstate.SettingsReport{
		BootID: node.Status.NodeInfo.BootID, Revision: s.revision, Pool: pool, OtherCNIConfig: s.Network.OtherConfig(),
		FollowsKeys: true, Trust: s.trustInForce, TakesOrders: true,
	}
	var keysProblem, imagesProblem error
	switch {
	case s.settings.Digests != nil:
		s.followOrder(ctx, node)
		keysProblem = s.Settings.KeepKeys(s.settings.Hosts.Of(pool).SSHKeys)
		s.Node.Report.Notice("SSH keys", keysProblem)
		imagesProblem = s.followTransfers(ctx, node, &report)
	case s.settings.Version != 0:
		_ = s.followPool(ctx, node, pool) // It is on the Node.
	}
	report.Order, report.Refused = s.dealt.order, s.dealt.refused
	failure := cmp.Or(s.readProblem, s.dealt.problem, withSubject("SSH keys", keysProblem), s.trustProblem, s.registriesProblem,
		s.networkProblem, s.rotationProblem, s.releaseKeysProblem, imagesProblem)
	if failure != nil {
		report.Problem = status.OneLine(failure.Error())
	}
	s.annotate(ctx, node, clusterstate.SettingsReportAnnotation, report.String())
}

// followOrder leaves the node as it is while the cluster's settings are ahead of its order.
func (s *Session) followOrder(ctx context.Context, node *kubeapi.Node) {
	order, id := clusterstate.OrderIn(node.Metadata.Annotations)
	if id == "" || order.Digest != s.settings.Digests.Of(order.Pool) {
		return
	}
	isNew := !s.Settings.HasDealtWith(id)
	hostErr := s.Settings.Follow(ctx, id, hostconfig.Settings{Host: s.settings.Hosts.Of(order.Pool), Network: order.Network, Address: order.Address},
		hostconfig.Way{
			Endpoint: kubeapi.EndpointOf(s.certified.Access.Server), Pods: s.Kubelet.Address.PodSubnet, Moving: s.IsMoving(),
			TakeAddress: s.Kubelet.Address.TakeRowAddress,
		})
	s.Node.Report.NoticeUnlessDone(ctx, hostSubject, hostErr)
	if isNew {
		s.Close() // The connection may be from an address that is gone.
		s.Node.Report.NoticeUnlessDone(ctx, "kubelet", s.runKubelet(ctx))
	}
	poolErr := s.followPool(ctx, node, order.Pool)
	s.dealt = verdict{id, hostErr != nil || poolErr != nil, withSubject(hostSubject, hostErr)}
}

func (s *Session) followPool(ctx context.Context, node *kubeapi.Node, pool string) error {
	err := s.Kubelet.FollowPool(ctx, s.certified.Access.Server, pool, s.settings.Pools[pool])
	s.publishProblem(ctx, node, manager.PoolSubject, clusterstate.KubeletProblemAnnotation, err)
	return err
}

// followTransfers fills in their part of the report, and returns why the node lacks an image.
func (s *Session) followTransfers(ctx context.Context, node *kubeapi.Node, report *clusterstate.SettingsReport) (err error) {
	if report.Backup, err = s.Backups.Follow(ctx, s.certified, clusterstate.BackupOrderIn(node.Metadata.Annotations)); err != nil {
		report.BackupProblem = status.OneLine(err.Error())
	}
	s.Node.Report.Notice("copy of the backup", err)
	report.Images, err = s.Images.Follow(ctx, s.certified, s.settings, s.Node.Image)
	s.Node.Report.Notice("images from a stick", err)
	return withSubject("images from a stick", err)
}
