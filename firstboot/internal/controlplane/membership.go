package controlplane

import (
	"context"
	"slices"
	"time"

	"imgbuild/firstboot/internal/controlplane/etcd"
	"imgbuild/internal/api/memberapi"
	"imgbuild/internal/text/problem"
)

// How often a member asks its peers whether it still belongs.
const (
	membershipInterval        = 30 * time.Second
	membershipIntervalInDoubt = 5 * time.Second
)

// membership notices that the cluster has gone on without this machine. Its own etcd cannot
// tell it: a removed member exits, and one from before a restore only hears nobody.
type membership struct {
	*parts
	checked time.Time
}

// check asks the peers if that is due. inDoubt says that the local etcd has no quorum.
func (m *membership) check(ctx context.Context, inDoubt bool) error {
	interval := membershipInterval
	if inDoubt {
		interval = membershipIntervalInDoubt
	}
	known := m.record.Step == stepBootstrapping || m.record.Step == stepMember && m.record.Member != ""
	if !m.spec.several() || !known || time.Since(m.checked) < interval {
		return nil
	}
	hosts := m.listedHosts()
	if inDoubt {
		hosts = m.allHosts()
	}
	peers := m.peers.ask(ctx, hosts)
	m.checked = time.Now()

	var rival error
	for _, peer := range peers.answers {
		switch {
		case !peer.Serving || peer.Phase != memberapi.Member || peer.ClusterID == "":
		case m.record.Step == stepBootstrapping: // It lost power while bootstrapping, and another was ordered to.
			return m.pods.startOver(ctx, "")
		case peer.ClusterID == string(m.record.Cluster):
			if m.isRemoved(ctx, peer) {
				return m.moveOn(func(r *record) { r.Step = stepRemoved })
			}
		case peer.Restored > m.record.Restored:
			return m.pods.startOver(ctx, peer.Name)
		default:
			rival = problem.Errorf("%s serves another cluster with the same keys", peer.Name).
				WithRemedy("re-image the control planes of the one that should go")
		}
	}
	m.report.Notice(rivalSubject, rival)
	return nil
}

// isRemoved believes only a quorum. One member's list may be behind.
func (m *membership) isRemoved(ctx context.Context, peer memberapi.Status) bool {
	for _, known := range peer.Etcd {
		if known.Name == peer.Name {
			list, err := m.etcd.Members(ctx, etcd.Member{PeerURLs: []string{known.PeerURL}}.Address())
			return err == nil && list.Header.Cluster == m.record.Cluster &&
				!slices.ContainsFunc(list.Members, func(other etcd.Member) bool { return other.ID == m.record.Member })
		}
	}
	return false
}
