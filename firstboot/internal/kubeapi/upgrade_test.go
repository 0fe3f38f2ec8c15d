package kubeapi

import (
	"errors"
	"fmt"
	"slices"
	"strings"
	"testing"

	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"

	"imgbuild/internal/kube/drain"
	"imgbuild/internal/testutil/draintest"
)

func startDrainServer(t *testing.T) (*draintest.Server, *Client) {
	server := draintest.Start(t)
	client, err := New(Access{Server: server.URL, CA: server.CA})
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(client.Close)
	return server, client
}

// drainRounds returns what is still in the way after some rounds.
func drainRounds(t *testing.T, client *Client) (blocker string) {
	t.Helper()
	pods := drain.New("w1", drain.ForReboot)
	for range 4 {
		var err error
		if blocker, err = client.Drain(t.Context(), pods); err != nil {
			t.Fatal(err)
		}
	}
	return blocker
}

func TestDrainEvictsEachPodOnce(t *testing.T) {
	server, client := startDrainServer(t)
	static := draintest.Pod("static", "w1", "Node")
	static.Annotations = map[string]string{corev1.MirrorPodAnnotationKey: "hash"}
	server.Recreate = true
	server.Pods = []corev1.Pod{static, draintest.Pod("pinned", "w1", "StatefulSet"), draintest.Pod("bare", "w1", ""),
		draintest.Pod("daemon", "w1", "DaemonSet"), draintest.Pod("elsewhere", "w2", "ReplicaSet")}
	if blocker := drainRounds(t, client); blocker != "" || !slices.Equal(server.Evicted, []string{"pinned"}) {
		t.Errorf("it evicted %v, and waits because %q", server.Evicted, blocker)
	}
}

func TestOnlyARunningPodWithoutAControllerIsBare(t *testing.T) {
	server, client := startDrainServer(t)
	finished := draintest.Pod("finished", "w1", "")
	finished.Status.Phase = corev1.PodSucceeded
	server.Pods = []corev1.Pod{finished, draintest.Pod("daemon", "w1", "DaemonSet"), draintest.Pod("web", "w1", "ReplicaSet"), draintest.Pod("bare", "w2", "")}
	for node, want := range map[string]bool{"w1": false, "w2": true} {
		if got, err := client.HasBarePods(t.Context(), node); got != want || err != nil {
			t.Errorf("%s: got %t, %v", node, got, err)
		}
	}
}

func TestDrainGoesOnPastAPodThatCannotBeEvicted(t *testing.T) {
	server, client := startDrainServer(t)
	server.Refusals = map[string]*apierrors.StatusError{"a": apierrors.NewInternalError(errors.New("it has two budgets"))}
	server.Pods = []corev1.Pod{draintest.Pod("a", "w1", "ReplicaSet"), draintest.Pod("b", "w1", "ReplicaSet")}
	blocker := drainRounds(t, client)
	if !strings.Contains(blocker, "default/a") || !strings.Contains(blocker, "two budgets") || !slices.Equal(server.Evicted, []string{"b"}) {
		t.Errorf("it evicted %v, and waits because %q", server.Evicted, blocker)
	}
}

func TestDrainOfANodeWithManyLargePods(t *testing.T) {
	server, client := startDrainServer(t)
	for i := range 120 {
		pod := draintest.Pod(fmt.Sprint("job-", i), "w1", "Job")
		pod.Status.Phase, pod.Annotations = corev1.PodSucceeded, map[string]string{"note": strings.Repeat("x", 50<<10)}
		server.Pods = append(server.Pods, pod)
	}
	server.Pods = append(server.Pods, draintest.Pod("last", "w1", "ReplicaSet"))
	if blocker := drainRounds(t, client); blocker != "" || !slices.Equal(server.Evicted, []string{"last"}) || server.Unpaged > 0 {
		t.Errorf("it evicted %v with %d whole lists, and waits because %q", server.Evicted, server.Unpaged, blocker)
	}
}

func TestAReplyThatIsTooLargeIsNamed(t *testing.T) {
	server, client := startDrainServer(t)
	server.Nodes = make([]corev1.Node, 1)
	server.Nodes[0].Name, server.Nodes[0].Annotations = "w1", map[string]string{"note": strings.Repeat("x", maxResponse)}
	if _, err := client.Node(t.Context(), "w1"); err == nil || !strings.Contains(err.Error(), "more than 4 MiB") {
		t.Errorf("the error is %v", err)
	}
}
