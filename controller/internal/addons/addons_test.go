package addons

import (
	"encoding/json"
	"slices"
	"strings"
	"testing"

	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"
	rbacv1 "k8s.io/api/rbac/v1"
	storagev1 "k8s.io/api/storage/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/util/yaml"

	"imgbuild/internal/api/clusterspec"
	"imgbuild/internal/api/clusterstate"
	"imgbuild/internal/kube/kubeclient"
	"imgbuild/pkg/nodeconfig"
)

var around = Surroundings{CA: []byte("PEM"), ServesMetrics: true}

func newSpec() clusterspec.Spec {
	return clusterspec.Spec{Registries: []clusterspec.Registry{{Name: "example.com"}}, Cluster: nodeconfig.Cluster{
		Endpoint: "192.168.1.10:6443", PodSubnet: "10.244.0.0/16", ServiceSubnet: "10.96.0.0/12", DNSDomain: "cluster.local"}}
}

// decode reads objects as their API types, which refuse a misspelt field. It keys them by KIND/NAME.
func decode(t *testing.T, objects []json.RawMessage) map[string]any {
	t.Helper()
	decoded := map[string]any{}
	for _, text := range objects {
		var header metav1.PartialObjectMetadata
		if err := json.Unmarshal(text, &header); err != nil {
			t.Fatal(err)
		}
		object, known := map[string]any{
			"ServiceAccount": &corev1.ServiceAccount{}, "ConfigMap": &corev1.ConfigMap{}, "Service": &corev1.Service{},
			"ClusterRole": &rbacv1.ClusterRole{}, "ClusterRoleBinding": &rbacv1.ClusterRoleBinding{},
			"DaemonSet": &appsv1.DaemonSet{}, "Deployment": &appsv1.Deployment{},
			"Role": &rbacv1.Role{}, "RoleBinding": &rbacv1.RoleBinding{}, "StorageClass": &storagev1.StorageClass{}, "APIService": &json.RawMessage{},
		}[header.Kind]
		if err := yaml.UnmarshalStrict(text, object); !known || err != nil {
			t.Fatalf("%s: %v", text, err)
		}
		decoded[header.Kind+"/"+header.Name] = object
	}
	return decoded
}

func TestSettingsReachTheObjectsAsText(t *testing.T) {
	for _, test := range []struct{ endpoint, host, pods, services, dns string }{
		{"192.168.1.10:6443", "192.168.1.10", "10.244.0.0/16", "10.96.0.0/12", "10.96.0.10"},
		{"[fd00::10]:6443", "fd00::10", "fd00:10:244::/56", "fd00:10:96::/112", "fd00:10:96::a"},
		{"no:6443", "no", "172.28.0.0/16", "172.29.0.0/16", "172.29.0.10"},
		{"a\"\n---\nb:6443", "a\"\n---\nb", "10.244.0.0/16", "10.96.0.0/12", "10.96.0.10"},
	} {
		wanted, _, err := Objects(clusterspec.Spec{Cluster: nodeconfig.Cluster{
			Endpoint: test.endpoint, PodSubnet: test.pods, ServiceSubnet: test.services, DNSDomain: "shop.internal"}}, around)
		if err != nil {
			t.Fatal(err)
		}
		objects := decode(t, wanted)
		for name, flag := range map[string]string{"kube-proxy": "--cluster-cidr=", "imgbuild-routes": "--pod-subnet="} {
			container := objects["DaemonSet/"+name].(*appsv1.DaemonSet).Spec.Template.Spec.Containers[0]
			if !slices.Contains(container.Command, flag+test.pods) ||
				!slices.Contains(container.Env, corev1.EnvVar{Name: "KUBERNETES_SERVICE_HOST", Value: test.host}) ||
				!slices.Contains(container.Env, corev1.EnvVar{Name: "KUBERNETES_SERVICE_PORT", Value: "6443"}) {
				t.Errorf("%s runs %q with %v", name, container.Command, container.Env)
			}
		}
		if got := objects["Service/kube-dns"].(*corev1.Service).Spec.ClusterIP; got != test.dns {
			t.Errorf("DNS is at %s, want %s", got, test.dns)
		}
		if got := objects["ConfigMap/coredns"].(*corev1.ConfigMap).Data["Corefile"]; !strings.Contains(got, "kubernetes shop.internal ") {
			t.Errorf("the Corefile is %s", got)
		}
	}
}

func TestWhatIsSwitchedOffIsUnwanted(t *testing.T) {
	all, _, _ := Objects(newSpec(), around)
	for _, network := range []clusterspec.Network{{}, {NoPlugin: true}, {NoKubeProxy: true}, {NoPlugin: true, NoKubeProxy: true}} {
		spec := newSpec()
		spec.Network = network
		wanted, unwanted, err := Objects(spec, around)
		if err != nil || len(wanted) == 0 || len(wanted)+len(unwanted) != len(all) {
			t.Fatalf("%+v: %d wanted and %d unwanted of %d: %v", network, len(wanted), len(unwanted), len(all), err)
		}
		gone := decode(t, unwanted)
		for name := range decode(t, all) {
			want := network.NoPlugin && strings.HasSuffix(name, "routes") || network.NoKubeProxy && strings.HasSuffix(name, "kube-proxy")
			if _, got := gone[name]; got != want {
				t.Errorf("%+v: %s is unwanted: %t", network, name, got)
			}
		}
	}
}

func TestAddOnsStepAside(t *testing.T) {
	const api, server, class = "APIService/" + MetricsAPIService, "DaemonSet/" + MetricsService, "StorageClass/" + clusterstate.StorageClass
	wanted, unwanted, _ := Objects(newSpec(), Surroundings{OtherMetrics: true, OtherStorage: true})
	applied, removed := decode(t, wanted), decode(t, unwanted)
	if applied[api] != nil || removed[api] != nil || removed[server] == nil {
		t.Error("the user's metrics API is touched, or our server stays")
	}
	if kubeclient.IsDefaultClass(applied[class].(*storagev1.StorageClass).ObjectMeta) {
		t.Error("there are two default classes")
	}
	wanted, _, _ = Objects(newSpec(), Surroundings{})
	applied = decode(t, wanted)
	if applied[api] != nil || applied[server] == nil || !kubeclient.IsDefaultClass(applied[class].(*storagev1.StorageClass).ObjectMeta) {
		t.Error("a new cluster has the API before its server, or no default class")
	}
}

func TestAddOnsHaveFewRights(t *testing.T) {
	wanted, _, _ := Objects(newSpec(), around)
	objects := decode(t, wanted)
	for _, name := range []string{"kube-proxy", "imgbuild-routes"} {
		pod := objects["DaemonSet/"+name].(*appsv1.DaemonSet).Spec.Template.Spec
		rights := pod.Containers[0].SecurityContext
		if pod.ServiceAccountName != name || rights.Privileged != nil || !slices.Equal(rights.Capabilities.Add, []corev1.Capability{"NET_ADMIN"}) {
			t.Errorf("%s runs as %s with %v", name, pod.ServiceAccountName, rights)
		}
	}
	for _, name := range []string{"imgbuild:routes", "imgbuild:coredns"} {
		for _, rule := range objects["ClusterRole/"+name].(*rbacv1.ClusterRole).Rules {
			if !slices.Equal(rule.Verbs, []string{"list", "watch"}) {
				t.Errorf("%s may %v %v", name, rule.Verbs, rule.Resources)
			}
		}
	}
}

func TestMalformedSettingsAreNamed(t *testing.T) {
	for want, spoil := range map[string]func(*nodeconfig.Cluster){
		"endpoint":       func(c *nodeconfig.Cluster) { c.Endpoint = "portless" },
		"pod subnet":     func(c *nodeconfig.Cluster) { c.PodSubnet = "" },
		"service subnet": func(c *nodeconfig.Cluster) { c.ServiceSubnet = "10.96.0.0" },
		"service domain": func(c *nodeconfig.Cluster) { c.DNSDomain = "a {\n}" },
	} {
		spec := newSpec()
		spoil(&spec.Cluster)
		if wanted, unwanted, err := Objects(spec, around); err == nil || !strings.Contains(err.Error(), want) || len(wanted)+len(unwanted) > 0 {
			t.Errorf("a bad %s gave %v", want, err)
		}
	}
}
