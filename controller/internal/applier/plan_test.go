package applier

import (
	"encoding/json"
	"slices"
	"testing"

	"imgbuild/controller/internal/addons"
	"imgbuild/internal/api/clusterspec"
	"imgbuild/pkg/nodeconfig"
)

func TestPlan(t *testing.T) {
	steps, problems := plan(clusterspec.Spec{
		Cluster: nodeconfig.Cluster{Endpoint: "192.0.2.10:6443", PodSubnet: "10.244.0.0/16", ServiceSubnet: "10.96.0.0/12", DNSDomain: "cluster.local"},
		Network: clusterspec.Network{NoKubeProxy: true},
		Manifests: []clusterspec.Manifest{{File: "app.yaml", Objects: []json.RawMessage{
			[]byte(`{"apiVersion":"example.com/v1","kind":"Widget","metadata":{"name":"w","namespace":"shop"}}`),
			[]byte(`{"apiVersion":"apiextensions.k8s.io/v1","kind":"CustomResourceDefinition","metadata":{"name":"widgets.example.com"}}`),
			[]byte(`{"apiVersion":"v1","kind":"Namespace","metadata":{"name":"shop"}}`),
			[]byte(`{"apiVersion":"v1","kind":"Service","metadata":{"name":"kube-dns","namespace":"kube-system"}}`),
			[]byte(`{"apiVersion":"apps/v1","kind":"DaemonSet","metadata":{"name":"kube-proxy","namespace":"kube-system"}}`),
		}}},
	}, addons.Surroundings{})
	if len(problems) > 0 {
		t.Fatal(problems)
	}
	if steps[0].object.Kind != "Namespace" || steps[1].object.Kind != "CustomResourceDefinition" {
		t.Errorf("the round begins with %s and %s", steps[0].object, steps[1].object)
	}
	for _, name := range []string{"Service kube-system/kube-dns", "DaemonSet kube-system/kube-proxy"} {
		same := slices.DeleteFunc(slices.Clone(steps), func(s step) bool { return s.object.String() != name })
		if len(same) != 1 || same[0].origin != "manifests/app.yaml" || same[0].remove {
			t.Errorf("the user's %s does not take the add-on's place: %+v", name, same)
		}
	}
	if !slices.ContainsFunc(steps, func(s step) bool { return s.remove && s.object.Metadata.Name == "kube-proxy" }) {
		t.Error("nothing of kube-proxy is removed")
	}
}

// An earlier release stored every hook of a chart.
func TestStoredUninstallHookIsNotPlanned(t *testing.T) {
	hook := `{"apiVersion":"batch/v1","kind":"Job","metadata":{"name":"uninstall","annotations":{"helm.sh/hook":"pre-delete"}}}`
	steps, _ := plan(clusterspec.Spec{Manifests: []clusterspec.Manifest{{File: "chart.yaml", Objects: []json.RawMessage{[]byte(hook)}}}}, addons.Surroundings{})
	if len(steps) > 0 {
		t.Errorf("the round applies %s", steps[0].object)
	}
}

func TestARemovalComesLastAndKnowsItsNamesakes(t *testing.T) {
	role := `{"apiVersion":"rbac.authorization.k8s.io/v1","kind":"ClusterRole","metadata":{"name":"a"}}`
	former := clusterspec.NameOf([]byte(role))
	former.Namespace = "shop"
	steps, _ := plan(clusterspec.Spec{
		Manifests: []clusterspec.Manifest{{Objects: []json.RawMessage{[]byte(role)}}}, Removals: []clusterspec.ObjectName{former},
	}, addons.Surroundings{})
	if len(steps) != 2 || steps[0].remove || !steps[1].remove || len(steps[1].namesakes) != 1 {
		t.Errorf("the steps are %+v", steps)
	}
}
