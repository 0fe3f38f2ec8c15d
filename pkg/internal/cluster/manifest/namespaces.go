package manifest

import (
	"cmp"
	"fmt"
	"maps"
	"slices"

	"imgbuild/internal/text/problem"
)

// referenceKinds gives the kind that a key refers to. The key holds a name, or an object with a name.
var referenceKinds = map[string]string{
	"serviceAccountName": "ServiceAccount",
	"claimName":          "PersistentVolumeClaim",
	"service":            "Service",
	"configMap":          "ConfigMap",
	"configMapRef":       "ConfigMap",
	"configMapKeyRef":    "ConfigMap",
	"secretName":         "Secret",
	"secretRef":          "Secret",
	"secretKeyRef":       "Secret",
}

type kindAndName struct{ kind, name string }

// placed is an object, and where it is written.
type placed struct {
	identity
	file string
	line int
	// defaulted says that it names no namespace.
	defaulted bool
}

// reference is one object's mention of another.
type reference struct {
	from      placed
	to        kindAndName
	namespace string
	// inherited says that the namespace is that of from.
	inherited bool
}

// namespaceCheck finds files that were written for 'kubectl apply --namespace'. Their objects would land in the
// namespace default, and miss the objects that expect them elsewhere.
type namespaceCheck struct {
	objects    map[kindAndName][]placed
	references []reference
}

func (c *namespaceCheck) add(file string, line int, id identity, fields map[string]any) {
	metadata, _ := fields["metadata"].(map[string]any)
	object := placed{identity: id, file: file, line: line, defaulted: textOf(metadata, "namespace") == ""}
	if c.objects == nil {
		c.objects = map[kindAndName][]placed{}
	}
	key := kindAndName{id.kind, id.name}
	c.objects[key] = append(c.objects[key], object)
	for _, field := range []string{"spec", "subjects", "roleRef", "webhooks"} {
		c.collect(object, field, fields[field])
	}
}

// collect finds the references in the value of a key.
func (c *namespaceCheck) collect(from placed, key string, value any) {
	refer := func(kind, name, namespace string) {
		if kind != "" && name != "" {
			c.references = append(c.references, reference{from, kindAndName{kind, name}, cmp.Or(namespace, from.namespace), namespace == ""})
		}
	}
	switch value := value.(type) {
	case string:
		if key != "service" { // As text, it is the name of a gRPC service.
			refer(referenceKinds[key], value, "")
		}
	case []any:
		for _, item := range value {
			c.collect(from, key, item)
		}
	case map[string]any:
		kind := referenceKinds[key]
		if own := textOf(value, "kind"); own == "ServiceAccount" || own == "Role" {
			kind = own
		}
		refer(kind, textOf(value, "name"), textOf(value, "namespace"))
		for _, inner := range slices.Sorted(maps.Keys(value)) {
			c.collect(from, inner, value[inner])
		}
	}
}

func (c *namespaceCheck) problems() error {
	var problems problem.List
	for _, r := range c.references {
		candidates := c.objects[r.to]
		found := slices.ContainsFunc(candidates, func(object placed) bool { return object.namespace == r.namespace })
		// Every namespace has a ServiceAccount named default.
		if found || len(candidates) == 0 || r.to == (kindAndName{"ServiceAccount", "default"}) {
			continue
		}
		if i := slices.IndexFunc(candidates, func(object placed) bool { return object.defaulted }); i >= 0 {
			problems.Add(misplaced(candidates[i], fmt.Sprintf("%s expects it in", r.from), r.namespace))
		} else if r.inherited && r.from.defaulted {
			problems.Add(misplaced(r.from, fmt.Sprintf("it uses %s, which is in", candidates[0]), candidates[0].namespace))
		}
	}
	return problems.Err()
}

func (p placed) String() string { return fmt.Sprintf("the %.100s %.300q", p.kind, p.name) }

func misplaced(object placed, reason, namespace string) error {
	return problem.Problem{
		File: object.file, Line: object.line,
		Cause: fmt.Sprintf("%s names no namespace and would land in default, but %s %.100q", object, reason, namespace),
		Remedy: fmt.Sprintf("add 'namespace: %.100s' to the metadata of the file's objects, which a kustomization can do; "+
			"write 'namespace: default' if that is meant", namespace),
	}
}
