package admin

import (
	"encoding/json"
	"fmt"
	"net/netip"
	"reflect"
	"slices"
	"strings"
	"testing"

	"imgbuild/internal/api/clusterspec"
	"imgbuild/pkg/nodeconfig"
)

func manifest(file string, objects ...string) clusterspec.Manifest {
	result := clusterspec.Manifest{File: file}
	for _, text := range objects {
		result.Objects = append(result.Objects, json.RawMessage(text))
	}
	return result
}

func secret(name, password string) string {
	return fmt.Sprintf(`{"apiVersion": "v1", "kind": "Secret", "metadata": {"namespace": "shop", "name": %q}, "stringData": {"password": %q}}`, name, password)
}

func lines(changes []Change) (result []string) {
	for _, change := range changes {
		result = append(result, strings.TrimSuffix(fmt.Sprintf("%s %s: %s", change.Action, change.What, change.Detail), ": "))
	}
	return result
}

func TestDiffSaysEachChangeInWords(t *testing.T) {
	old := clusterspec.Spec{
		SANs:      []string{"a.example", "b.example"},
		APIServer: clusterspec.Component{Args: map[string]string{"event-ttl": "1h", "v": "2"}, Mounts: []clusterspec.Mount{{HostPath: "/h", MountPath: "/m"}}},
		Inventory: clusterspec.Inventory{
			{Name: "gone", Role: nodeconfig.Worker},
			{Name: "same", Role: nodeconfig.Worker, Labels: map[string]string{"a": "b"}},
			{Name: "w1", Role: nodeconfig.Worker, Serial: "S1", Labels: map[string]string{"rack": "r1"},
				Taints: []nodeconfig.Taint{{Key: "k", Effect: "NoSchedule"}}},
		},
		Pools:     map[string]string{"worker": "maxPods: 10"},
		Manifests: []clusterspec.Manifest{manifest("a.yaml", secret("changed", "hunter1"), secret("moved", "x"), secret("dropped", "x"))},
	}
	next := clusterspec.Spec{
		Schedulable: true, InventoryOnly: true, SANs: []string{"c.example", "a.example"},
		APIServer: clusterspec.Component{Args: map[string]string{"event-ttl": "2h"},
			Mounts: []clusterspec.Mount{{HostPath: "/h", MountPath: "/m", Writable: true}}},
		ControllerManager: clusterspec.Component{Args: map[string]string{"v": "4"}},
		Network:           clusterspec.Network{NoPlugin: true, NoKubeProxy: true, MTU: 1400},
		Inventory: clusterspec.Inventory{
			{Name: "w1", Role: nodeconfig.Worker, Serial: "S2", Pool: "big", Labels: map[string]string{"rack": "r2"}},
			old.Inventory[1],
			{Name: "box-51", Role: nodeconfig.Worker, MAC: "02:00:00:00:00:51", Address: netip.MustParsePrefix("192.0.2.51/24"),
				Labels: map[string]string{"gpu": ""}},
		},
		Pools:     map[string]string{"worker": "maxPods: 20"},
		Manifests: []clusterspec.Manifest{manifest("a.yaml", secret("changed", "hunter2")), manifest("b.yaml", secret("moved", "x"), secret("new", "hunter3"))},
	}
	want := []string{
		"change schedulable control planes: false -> true",
		"change fleet key admits: any machine -> listed machines",
		"remove SAN b.example",
		"add SAN c.example",
		"change API server argument --event-ttl: 1h -> 2h",
		"remove API server argument --v: 2",
		"change API server mount /m: /h (read-only) -> /h (writable)",
		"add controller manager argument --v: 4",
		"change network plugin: bridge -> none",
		"change kube-proxy: true -> false",
		"change pod MTU: the uplink's -> 1400",
		"add row box-51: role worker, MAC 02:00:00:00:00:51, address 192.0.2.51/24, label gpu",
		"remove row gone",
		"change row w1: serial S1 -> S2, pool none -> big, loses label rack=r1, gains label rack=r2, loses taint k:NoSchedule",
		"change kubelet config of pool worker",
		"change manifests/a.yaml: Secret shop/changed",
		"remove manifests/a.yaml: Secret shop/dropped",
		"change manifests/b.yaml: Secret shop/moved moved from a.yaml",
		"add manifests/b.yaml: Secret shop/new",
	}
	if got := lines(diff(old, next)); !slices.Equal(got, want) {
		t.Errorf("the changes are:\n%s", strings.Join(got, "\n"))
	}
}

func TestDiffIgnoresATripThroughTheAPI(t *testing.T) {
	spec := clusterspec.Spec{Manifests: []clusterspec.Manifest{manifest("a.yaml", secret("s", "<a & b>"))}}
	encoded, err := spec.Encode()
	if err != nil {
		t.Fatal(err)
	}
	stored, err := clusterspec.Decode(encoded)
	if changes := diff(stored, spec); err != nil || len(changes) > 0 || stored.Digest() != spec.Digest() {
		t.Errorf("the stored Spec differs: %v, %v", changes, err)
	}
}

// A field that neither the diff nor the rules know would be pushed without a word.
func TestEveryFieldOfTheSpecIsCompared(t *testing.T) {
	samples := map[string]string{
		"CABundle":  `"-----BEGIN CERTIFICATE-----\nAAAA\n-----END CERTIFICATE-----\n"`,
		"Inventory": `[{"name": "a"}]`, "Manifests": `[{"objects": [` + secret("a", "b") + `]}]`,
		"Mounts": `[{"hostPath": "/a"}]`, "FleetKeys": `["AAAA"]`, "Setups": `{"a": {"dns": "b"}}`,
		"ServiceAddresses": `[{"first": "192.0.2.50", "last": "192.0.2.50"}]`, "Registries": `[{"name": "a", "user": "b"}]`,
		"Trusted": `["AAAA"]`, "Revoked": `["AAAA"]`,
	}
	byKind := map[reflect.Kind]string{reflect.Bool: "true", reflect.Int: "1", reflect.Int64: "1", reflect.String: `"a"`, reflect.Slice: `["a"]`, reflect.Map: `{"a": "b"}`}
	var next clusterspec.Spec
	var visit func(value reflect.Value)
	visit = func(value reflect.Value) {
		for i := range value.NumField() {
			name, field := value.Type().Field(i).Name, value.Field(i)
			if name == "Parts" || name == "Removals" || name == "Trust" || name == "Move" || name == "Images" {
				continue // No directory sets these.
			}
			if field.Kind() == reflect.Struct {
				visit(field)
				continue
			}
			sample, special := samples[name]
			if value.Type() == reflect.TypeFor[clusterspec.Hosts]() {
				sample = `{"a": {"dns": ["b"]}}`
			} else if !special {
				sample = byKind[field.Kind()]
			}
			if err := json.Unmarshal([]byte(sample), field.Addr().Interface()); err != nil {
				t.Fatalf("%s: %v", name, err)
			}
			if name != "Version" && len(diff(clusterspec.Spec{}, next))+len(edit{next: next}.refusals()) == 0 {
				t.Errorf("a change of %s goes unnoticed", name)
			}
			field.SetZero()
		}
	}
	visit(reflect.ValueOf(&next).Elem())
}
