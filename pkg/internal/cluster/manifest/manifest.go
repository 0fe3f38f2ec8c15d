// Package manifest reads the Kubernetes objects that a cluster keeps applied. Its errors
// name objects and never quote their content.
package manifest

import (
	"cmp"
	"encoding/json"
	"fmt"
	"regexp"
	"strings"

	"k8s.io/apimachinery/pkg/util/validation"

	"imgbuild/internal/api/clusterspec"
	"imgbuild/internal/api/clusterstate"
	"imgbuild/internal/text/problem"
	"imgbuild/pkg/internal/input/yamlfile"
)

// maxObjectSize is the largest request that etcd takes.
const maxObjectSize = 1536 << 10

// serverFields are in the metadata that 'kubectl get' prints, and would make an apply fail.
var serverFields = []string{"creationTimestamp", "generation", "managedFields", "resourceVersion", "selfLink", "uid"}

// identity tells objects apart. All versions of an API group hold the same objects.
type identity struct{ group, kind, namespace, name string }

// reader gathers the objects of one or more files.
type reader struct {
	// seen holds where each object was first found.
	seen              map[identity]string
	problems, notices problem.List
	namespaces        namespaceCheck
	// size is the size of all objects so far.
	size        int
	objects     []object
	definitions []definition

	// These are for the text that is being read. defaultNamespace is a chart's, and place is for generated text.
	defaultNamespace string
	place            func(file string, line int, err error) problem.Problem
}

// object is one that was read.
type object struct {
	identity
	text json.RawMessage
	// at gives a problem the object's place.
	at func(error) problem.Problem
}

func (o object) String() string { return fmt.Sprintf("the %.100s %.300q", o.kind, o.name) }

// at returns what gives a problem a place in the text that is being read.
func (r *reader) at(file string, line int) func(error) problem.Problem {
	if place := r.place; place != nil {
		return func(err error) problem.Problem { return place(file, line, err) }
	}
	return func(err error) problem.Problem { return problem.At(file, line, "", err) }
}

var (
	yamlKind  = regexp.MustCompile(`(?m)^ {0,4}["']?kind["']?[ \t]*:[ \t]*["']?([A-Z]\w*)`)
	jsonKind  = regexp.MustCompile(`"kind"\s*:\s*"([A-Z]\w*)`)
	jsonStart = regexp.MustCompile(`^\s*[\[{]`)
)

// Recognize reports whether text is meant as Kubernetes objects, which a kubeconfig is not.
func Recognize(text []byte) bool {
	pattern := yamlKind
	if jsonStart.Match(text) {
		pattern = jsonKind
	}
	kind := pattern.FindSubmatch(text)
	return kind != nil && string(kind[1]) != "Config"
}

// Parse returns the objects in the UTF-8 text of one file, with lists flattened. The notices name what it skipped.
func Parse(path string, text []byte) (objects []json.RawMessage, notices problem.List, err error) {
	r := reader{seen: map[identity]string{}}
	objects = r.parse(path, text)
	r.problems.Add(r.namespaces.problems())
	return objects, r.notices, r.problems.Err()
}

func (r *reader) parse(path string, text []byte) []json.RawMessage {
	documents, err := yamlfile.Parse(path, text, clusterspec.MaxSize)
	if err != nil && r.place != nil {
		err = r.place(path, problem.Of(err).Line, err)
	}
	r.problems.Add(err)
	var objects []json.RawMessage
	for _, document := range documents {
		if isEncrypted(document.Value) {
			r.problems.Add(r.at(path, document.Line)(errEncrypted))
			continue
		}
		objects = append(objects, r.flatten(path, document)...)
	}
	return objects
}

func (r *reader) flatten(path string, document yamlfile.Document) []json.RawMessage {
	fields, _ := document.Value.(map[string]any)
	kind := textOf(fields, "kind")
	items, isList := fields["items"].([]any)
	if bare, ok := document.Value.([]any); ok {
		items = bare
	} else if kind != "List" && (!isList || !strings.HasSuffix(kind, "List")) || !isList && fields["items"] != nil {
		object, err := r.object(path, document.Line, fields)
		if err != nil {
			r.problems.Add(r.at(path, document.Line)(err))
		}
		if err != nil || object == nil {
			return nil
		}
		return []json.RawMessage{object}
	}
	var objects []json.RawMessage
	for i, item := range items {
		// The API leaves the type out of the items of, say, a PodList.
		if inner, ok := item.(map[string]any); ok && inner["kind"] == nil && inner["apiVersion"] == nil {
			inner["kind"], inner["apiVersion"] = strings.TrimSuffix(kind, "List"), fields["apiVersion"]
		}
		objects = append(objects, r.flatten(path, document.Item("items", i, item))...)
	}
	return objects
}

// object returns nil for one that is skipped.
func (r *reader) object(path string, line int, fields map[string]any) (json.RawMessage, error) {
	id, err := identify(fields)
	if err != nil {
		return nil, err
	}
	metadata, _ := fields["metadata"].(map[string]any)
	if r.defaultNamespace != "" && textOf(metadata, "namespace") == "" && !r.isClusterWide(textOf(fields, "apiVersion"), id) {
		id.namespace, metadata["namespace"] = r.defaultNamespace, r.defaultNamespace
	}
	name := object{identity: id}.String()
	if id.isState() {
		return nil, problem.New(name+" would be among imgbuild's own records", "use another namespace")
	}
	for _, key := range serverFields {
		delete(metadata, key)
	}
	text, err := json.Marshal(fields)
	// Before the check for repeats: a chart may have a hook of one name for each event.
	if clusterspec.IsSkippedHook(text) {
		if r.defaultNamespace == "" { // Most charts have a test.
			r.notices.Add(r.at(path, line)(problem.New(name+" is skipped", "only the hooks of an installation are applied")))
		}
		return nil, nil
	}
	if first, repeated := r.seen[id]; repeated {
		return nil, problem.New(name+" is also at "+first, "keep one of the two")
	}
	r.seen[id] = fmt.Sprintf("%s:%d", path, line)
	if r.place != nil {
		r.seen[id] = path // The user cannot look at the lines of generated text.
	}
	r.namespaces.add(path, line, id, fields)
	o := object{id, text, r.at(path, line)}
	r.objects = append(r.objects, o)
	r.noteDefinition(id, text)
	r.size += len(text)
	if len(text) > maxObjectSize {
		return nil, problem.New(fmt.Sprintf("%s takes %d KiB, and Kubernetes stores at most %d", name, len(text)>>10, maxObjectSize>>10), "split it up")
	}
	return text, cmp.Or(err, o.checkFields(textOf(fields, "apiVersion")))
}

var (
	apiVersionForm = regexp.MustCompile(`^(?:([a-z0-9.-]+)/)?[a-z0-9-]+$`)
	kindForm       = regexp.MustCompile(`^[A-Z][A-Za-z0-9-]*$`)
)

func identify(fields map[string]any) (identity, error) {
	const notObject = "only Kubernetes objects belong here: correct it, or move the file elsewhere"
	metadata, _ := fields["metadata"].(map[string]any)
	id := identity{kind: textOf(fields, "kind"), namespace: cmp.Or(textOf(metadata, "namespace"), "default"), name: textOf(metadata, "name")}
	version := apiVersionForm.FindStringSubmatch(textOf(fields, "apiVersion"))
	_, textNamespace := metadata["namespace"].(string)
	switch {
	case version == nil:
		return id, problem.New("this has no apiVersion, such as v1 or apps/v1", notObject)
	case !kindForm.MatchString(id.kind):
		return id, problem.New("this has no kind, such as ConfigMap or Deployment", notObject)
	case version[1] == "kustomize.config.k8s.io":
		return id, problem.New("a kustomization is rendered only with its folder", "name it kustomization.yaml, in a folder below manifests/, and check the whole directory")
	case version[1] == "kubelet.config.k8s.io":
		return id, problem.New("a kubelet's configuration is no object of the API", "move it to pools/worker.yaml")
	case id.name == "":
		return id, problem.New(fmt.Sprintf("this %.100s has no metadata.name", id.kind),
			"give it one, in quotes if it is a number; an object that is kept applied cannot use generateName")
	case metadata["namespace"] != nil && !textNamespace:
		return id, problem.New("metadata.namespace is not text", "put it in quotes")
	case len(validation.IsDNS1123Label(id.namespace)) > 0:
		return id, problem.New(fmt.Sprintf("%.100q cannot be the name of a namespace", id.namespace), "use up to 63 lower-case letters, digits and inner hyphens")
	}
	id.group = version[1]
	return id, nil
}

// isState reports whether the controller would undo its own work by applying the object.
func (id identity) isState() bool {
	return id.group == "" && (id.kind == "ConfigMap" || id.kind == "Secret") &&
		(id.namespace == clusterstate.Namespace || id.namespace == clusterstate.PublicNamespace && id.name == clusterstate.PublicName)
}

func textOf(fields map[string]any, key string) string {
	text, _ := fields[key].(string)
	return text
}
