package nodesync

import (
	"context"
	"sync"
	"time"

	"imgbuild/firstboot/internal/kubeapi"
	"imgbuild/firstboot/internal/status"
	"imgbuild/internal/api/clusterstate"
	"imgbuild/internal/sys/backoff"
	"imgbuild/internal/sys/fileio"
	"imgbuild/internal/text/problem"
)

// powerDelay lets the operator see that an order is accepted, before a lone control plane takes the API with it.
const powerDelay = 2 * time.Second

// followRequests does what an operator has asked for through the Node.
func (s *Session) followRequests(ctx context.Context, node *kubeapi.Node) {
	if !seenByController(node) {
		return
	}
	s.watch(ctx)
	for _, key := range s.Journal.Follow(ctx, node.Metadata.Annotations) {
		s.annotate(ctx, node, key, "")
	}
	s.Node.Report.NoticeUnlessDone(ctx, "the order to reboot", s.followPowerOrder(ctx, node))
}

// watch spares an operator the wait for the next look at the Node. Nothing depends on it.
func (s *Session) watch(ctx context.Context) {
	if s.stopWatch != nil || s.settings.Digests == nil {
		return
	}
	ctx, cancel := context.WithCancel(ctx)
	var watching sync.WaitGroup
	watching.Go(func() {
		for ctx.Err() == nil {
			_ = s.client.WatchNode(ctx, s.certified.Name, s.Wake)
			backoff.Sleep(ctx, readyInterval)
		}
	})
	s.stopWatch = func() { cancel(); watching.Wait() }
}

func (s *Session) endWatch() {
	if s.stopWatch != nil {
		s.stopWatch()
		s.stopWatch = nil
	}
}

func (s *Session) followPowerOrder(ctx context.Context, node *kubeapi.Node) error {
	order, found := clusterstate.PowerOrderIn(node.Metadata.Annotations)
	isOfThisBoot := order.BootID == fileio.Text(s.Node.Root, bootIDPath)
	switch {
	case found && isOfThisBoot && !order.Accepted && order.Refusal == "":
		return s.carryOut(ctx, order)
	case !found || isOfThisBoot || !s.reportedThisBoot(node) || node.Ready().Status != "True":
		return nil
	case order.Uncordon:
		if err := s.client.Uncordon(ctx, s.certified.Name); err != nil {
			return err
		}
	}
	s.annotate(ctx, node, clusterstate.PowerAnnotation, "")
	return nil
}

func (s *Session) carryOut(ctx context.Context, order clusterstate.PowerOrder) error {
	answer := func(refusal error) error {
		if order.Accepted = refusal == nil; !order.Accepted {
			order.Refusal = status.OneLine(refusal.Error())
		}
		change := kubeapi.Metadata{Annotations: map[string]*string{clusterstate.PowerAnnotation: new(order.String())}}
		return s.client.PatchNode(ctx, s.certified.Name, change)
	}
	refusal := s.Releases.Node.CheckQuorum(ctx)
	if _, upgrading := s.Releases.Report(); upgrading {
		refusal = problem.New("it is taking a release", "see 'imgbuild upgrade status'")
	}
	if err := answer(refusal); err != nil || refusal != nil || !backoff.Sleep(ctx, powerDelay) {
		return err
	}
	var err error
	if order.Off {
		s.Node.Report.Say("Power: switching off, by an operator's order")
		err = s.Host.PowerOff(ctx, s.Releases.Node.HasBarePods(ctx))
	} else {
		s.Node.Report.Say("Power: rebooting, by an operator's order")
		err = s.Releases.Reboot(ctx)
	}
	if err != nil {
		return answer(err)
	}
	return nil
}
