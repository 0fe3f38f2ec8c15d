package upgrade

import (
	"testing"
	"time"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/client-go/rest"

	"imgbuild/controller/internal/view"
	"imgbuild/internal/api/clusterstate"
	"imgbuild/internal/kube/kubeclient"
	"imgbuild/internal/testutil/draintest"
)

func TestEachTurnEvictsItsPodsOnce(t *testing.T) {
	server := draintest.Start(t)
	server.Recreate, server.Pods = true, []corev1.Pod{draintest.Pod("pinned", "w1", "ReplicaSet")}
	config := &rest.Config{Host: server.URL, TLSClientConfig: rest.TLSClientConfig{CAData: server.CA}}
	httpClient, err := rest.HTTPClientFor(config)
	if err != nil {
		t.Fatal(err)
	}
	client, err := kubeclient.New(config, httpClient)
	if err != nil {
		t.Fatal(err)
	}
	nodes := []*corev1.Node{new(draintest.Node("w1", corev1.ConditionTrue, metav1.Now())), {}}
	nodes[0].Spec.Unschedulable = true
	running := drains{}
	for turn := 1; turn <= 2; turn++ {
		r := clusterstate.Rollout{Nodes: []clusterstate.Turn{{Name: "w1", Step: clusterstate.StepDrain, Since: time.Unix(int64(turn), 0)}}}
		var seen standing
		for range 3 {
			seen = observe(t.Context(), &view.View{Client: client}, running, r, nodes)["w1"]
		}
		if !seen.drained || len(server.Evicted) != turn {
			t.Errorf("after turn %d it has evicted %v, and waits because %q", turn, server.Evicted, seen.blocker)
		}
	}
}
