package admin

import (
	"strings"
	"testing"
	"time"

	corev1 "k8s.io/api/core/v1"

	"imgbuild/internal/api/clusterstate"
	"imgbuild/internal/api/memberapi"
	"imgbuild/pkg/nodeconfig"
)

func TestProblemsOfAClusterThatLooksWell(t *testing.T) {
	const full = "/var is full: delete something [disk-full]"
	ready := func(diagnosis string, pressure corev1.ConditionStatus) (node corev1.Node) {
		node.Annotations = map[string]string{clusterstate.DiagnosisAnnotation: diagnosis}
		node.Status.Conditions = []corev1.NodeCondition{
			{Type: corev1.NodeReady, Status: corev1.ConditionTrue}, {Type: corev1.NodeDiskPressure, Status: pressure}}
		return node
	}
	s := Status{ControlPlanes: []ControlPlane{{Status: memberapi.Status{Name: "cp", Serving: true, Problems: []string{full}}}}}
	s.checkHealth(listing{
		nodes: map[string]corev1.Node{
			"cp": ready(full, corev1.ConditionTrue), "full": ready(full, corev1.ConditionFalse),
			"tight": ready("", corev1.ConditionTrue), "well": ready("", corev1.ConditionFalse),
		},
		waiting: []clusterstate.Waiting{{DeviceID: "1", Name: "old", OtherFounding: true}, {DeviceID: "2", Name: "stranger"}},
	})
	want := []string{"another founding of this cluster (old)", "cp: /var is full", "full: /var is full", "tight: /var is nearly full"}
	if len(s.Problems) != len(want) {
		t.Fatalf("got %q", s.Problems)
	}
	for i, phrase := range want {
		if !strings.Contains(s.Problems[i], phrase) {
			t.Errorf("got %q, want %q", s.Problems[i], phrase)
		}
	}
}

func TestStatusNamesAnEndedKubernetesOnceAndAKubeletThatIsAhead(t *testing.T) {
	s := Status{Nodes: []Node{
		{Name: "cp", Role: nodeconfig.ControlPlane, KubeletVersion: "v1.34.3"},
		{Name: "old", Role: nodeconfig.Worker, KubeletVersion: "v1.34.3"},
		{Name: "new", Role: nodeconfig.Worker, KubeletVersion: "v1.37.3"},
	}}
	s.checkVersions(time.Date(2027, 1, 1, 0, 0, 0, 0, time.UTC))
	if len(s.Notes) != 1 || !strings.HasPrefix(s.Notes[0], "Kubernetes 1.34 ended on 2026-10-27") {
		t.Errorf("the notes are %q", s.Notes)
	}
	if len(s.Problems) != 1 || !strings.Contains(s.Problems[0], "new has 1.37 while cp has 1.34") {
		t.Errorf("the problems are %q", s.Problems)
	}
}
