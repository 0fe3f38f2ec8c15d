package manifest

import (
	"encoding/json"
	"fmt"
	"maps"
	"slices"
	"strings"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"sigs.k8s.io/kustomize/kyaml/openapi"
	kyaml "sigs.k8s.io/kustomize/kyaml/yaml"

	"imgbuild/internal/api/clusterspec"
	"imgbuild/internal/text/problem"
)

// definition is the part of a CustomResourceDefinition that says what it defines.
type definition struct {
	Spec struct {
		Group, Scope string
		Names        struct{ Kind string }
		Versions     []struct{ Name string }
	}
}

func (r *reader) noteDefinition(id identity, object json.RawMessage) {
	if id.kind == "CustomResourceDefinition" {
		var d definition
		_ = json.Unmarshal(object, &d) // The API server reports a malformed one.
		r.definitions = append(r.definitions, d)
	}
}

// DefinedAPIs returns GROUP/VERSION and GROUP/VERSION/KIND for each kind that the set defines so far.
func (s *Set) DefinedAPIs() (apis []string) {
	for _, d := range s.definitions {
		for _, version := range d.Spec.Versions {
			api := d.Spec.Group + "/" + version.Name
			apis = append(apis, api, api+"/"+d.Spec.Names.Kind)
		}
	}
	return apis
}

// isClusterWide is false for a kind that is not known. The API server drops a namespace that does not belong.
func (r *reader) isClusterWide(apiVersion string, id identity) bool {
	return openapi.IsCertainlyClusterScoped(kyaml.TypeMeta{APIVersion: apiVersion, Kind: id.kind}) ||
		slices.ContainsFunc(r.definitions, func(d definition) bool {
			return d.Spec.Group == id.group && d.Spec.Names.Kind == id.kind && d.Spec.Scope == "Cluster"
		})
}

// AddChart adds rendered templates, by their paths, with one object on each line. Objects that name no namespace get the chart's.
// inSettings gives a problem the place of the chart in cluster.toml.
func (s *Set) AddChart(name, namespace string, files map[string]string, inSettings func(error) error) {
	s.defaultNamespace = namespace
	s.place = func(template string, line int, err error) problem.Problem {
		p := problem.Of(err)
		return problem.Of(inSettings(problem.New(fmt.Sprintf("in object %d of %s, %s", line, template, p.Cause), p.Remedy)))
	}
	defer func() { s.defaultNamespace, s.place = "", nil }()
	manifest := clusterspec.Manifest{File: name, IsChart: true}
	for _, template := range slices.Sorted(maps.Keys(files)) {
		if !s.hasRoomFor([]byte(files[template]), template) {
			return
		}
		manifest.Objects = append(manifest.Objects, s.parse(template, []byte(files[template]))...)
	}
	if len(manifest.Objects) > 0 {
		s.chartNamespaces[len(s.manifests)] = namespace
		s.manifests = append(s.manifests, manifest)
	}
}

// addChartNamespaces makes each chart's namespace, unless it is Kubernetes' own or the set has it.
func (s *Set) addChartNamespaces() {
	for _, i := range slices.Sorted(maps.Keys(s.chartNamespaces)) {
		name := s.chartNamespaces[i]
		id := identity{kind: "Namespace", namespace: metav1.NamespaceDefault, name: name}
		if _, exists := s.seen[id]; !exists && name != metav1.NamespaceDefault && !strings.HasPrefix(name, "kube-") {
			s.seen[id] = s.manifests[i].Origin()
			object := fmt.Appendf(nil, `{"apiVersion":"v1","kind":"Namespace","metadata":{"name":%q}}`, name)
			s.manifests[i].Objects = append(s.manifests[i].Objects, object)
		}
	}
}
