package controlplane

import (
	"context"
	"errors"
	"slices"
	"strings"
	"sync"
	"syscall"

	"imgbuild/firstboot/internal/controlplane/etcd"
	"imgbuild/internal/text/problem"
)

// CheckQuorumWithout fails if a reboot of this machine would cost etcd a quorum that could be kept.
func CheckQuorumWithout(ctx context.Context) error {
	client, err := connectEtcd("/")
	if err != nil {
		return err
	}
	return checkQuorumWithout(ctx, client)
}

func checkQuorumWithout(ctx context.Context, client etcdClient) error {
	list, err := client.KnownMembers(ctx, etcd.Local)
	if errors.Is(err, syscall.ECONNREFUSED) {
		return nil // It has no vote to lose, and the new release may be the cure.
	} else if err != nil {
		return problem.Errorf("etcd does not answer (%w)", err).WithRemedy("start the other control planes first")
	}
	others := slices.DeleteFunc(list.Members, func(m etcd.Member) bool { return m.Learner || m.ID == list.Header.Member })
	// With one member or two there is no quorum to keep, only an outage to keep short.
	if up, down := sortByHealth(ctx, client, others); len(down) > 0 && len(up) <= (len(others)+1)/2 {
		return problem.Errorf("a reboot would cost etcd its quorum, as %s is down", strings.Join(down, ", ")).WithRemedy("start or remove that first")
	}
	return nil
}

// sortByHealth returns the members that take part in the quorum, and the names of the others.
func sortByHealth(ctx context.Context, client etcdClient, members []etcd.Member) (up []etcd.Member, down []string) {
	failures := make([]error, len(members))
	var group sync.WaitGroup
	for i, member := range members {
		group.Go(func() { _, failures[i] = client.Members(ctx, member.Address()) })
	}
	group.Wait()
	for i, member := range members {
		if failures[i] == nil {
			up = append(up, member)
		} else {
			down = append(down, member.Name)
		}
	}
	return up, down
}
