package netboot

import (
	"cmp"
	"context"
	"fmt"
	"time"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"imgbuild/internal/api/clusterstate"
	"imgbuild/internal/kube/kubeclient"
	"imgbuild/internal/sys/backoff"
	"imgbuild/pkg/internal/netboot/installs"
)

const (
	lookInterval = 2 * time.Second
	// pageSize keeps the Nodes of a large cluster from being in memory all at once.
	pageSize = 250
)

// watchCluster tells the rollout how the Nodes are. It asks a large cluster less often.
func (s *server) watchCluster(ctx context.Context) error {
	for answered := false; ; {
		start := time.Now()
		nodes, err := s.listNodes(ctx)
		if ctx.Err() != nil {
			return ctx.Err()
		}
		pause := lookInterval
		if err == nil {
			pause = min(max(pause, 5*time.Since(start)), time.Minute)
		}
		if now := err == nil; now != answered {
			answered = now
			if answered {
				s.say("The cluster's API answers.")
			} else {
				s.say("The cluster's API does not answer, so workers wait.")
			}
		}
		s.deleteTokens(ctx, s.fleet.Observe(nodes, s.api.Explain(err)))
		if !backoff.Sleep(ctx, pause) {
			return nil
		}
	}
}

func (s *server) listNodes(ctx context.Context) (map[string]installs.Node, error) {
	nodes := map[string]installs.Node{}
	for options := (metav1.ListOptions{Limit: pageSize}); ; {
		page, err := s.api.Kube().Nodes().List(ctx, options)
		if err != nil {
			return nil, err
		}
		for _, node := range page.Items {
			ready := kubeclient.ReadyCondition(node)
			nodes[node.Name] = installs.Node{Ready: ready.Status == corev1.ConditionTrue, BootID: node.Status.NodeInfo.BootID,
				Message: cmp.Or(fmt.Sprintf("%.1000s", node.Annotations[clusterstate.DiagnosisAnnotation]), ready.Message)}
		}
		options.Continue = page.Continue
		if options.Continue == "" {
			return nodes, nil
		}
	}
}
