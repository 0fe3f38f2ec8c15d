package applier

import (
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io/fs"
	"path"
	"slices"
	"strings"
	"time"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/types"
	"sigs.k8s.io/yaml"

	"imgbuild/internal/kube/kubeclient"
	"imgbuild/internal/text/problem"
)

const (
	fieldManager   = "imgbuild"
	requestTimeout = 30 * time.Second
	// appliedAnnotation gives fieldManager a field of each object. One with only a name, as most Namespaces, has no other.
	appliedAnnotation = "imgbuild/applied"
)

var errUnknownKind = problem.New("the cluster has no such kind", "check apiVersion and kind, or add its CustomResourceDefinition")

// object is the text of any Kubernetes object, with what says where it belongs.
type object struct {
	APIVersion string `json:"apiVersion"`
	Kind       string `json:"kind"`
	Metadata   struct {
		Name      string `json:"name"`
		Namespace string `json:"namespace"`
	} `json:"metadata"`
	text []byte
}

func parse(text []byte) (object, error) {
	o := object{text: text}
	var err error
	if !json.Valid(text) {
		text, err = yaml.YAMLToJSON(text)
	}
	if err != nil || json.Unmarshal(text, &o) != nil || o.APIVersion == "" || o.Kind == "" || o.Metadata.Name == "" {
		return object{}, errors.New("an object lacks its apiVersion, kind or name")
	}
	return o, nil
}

func (o object) String() string {
	return o.Kind + " " + path.Join(o.Metadata.Namespace, o.Metadata.Name)
}

// bareName leaves out the version and the namespace.
func (o object) bareName() string {
	return path.Dir(o.APIVersion) + " " + o.Kind + " " + o.Metadata.Name
}

// Object applies one object, given as YAML or JSON, on the server's side. It takes over the
// fields that it names, and leaves the rest.
func Object(ctx context.Context, client *kubeclient.Client, text []byte) error {
	o, err := parse(text)
	if err != nil {
		return err
	}
	return newApplier(client).apply(ctx, o)
}

// Files applies the Object in each file.
func Files(ctx context.Context, client *kubeclient.Client, files fs.FS) error {
	return fs.WalkDir(files, ".", func(path string, entry fs.DirEntry, err error) error {
		if err != nil || entry.IsDir() {
			return err
		}
		text, err := fs.ReadFile(files, path)
		if err != nil {
			return err
		}
		return Object(ctx, client, text)
	})
}

// applier remembers the API groups that it has looked up, so it serves for one round.
type applier struct {
	client *kubeclient.Client
	groups map[string][]metav1.APIResource
}

func newApplier(client *kubeclient.Client) applier {
	return applier{client, map[string][]metav1.APIResource{}}
}

func (a applier) apply(ctx context.Context, o object) error {
	collection, err := a.collection(ctx, o)
	if err != nil {
		return err
	}
	err = a.client.REST().Patch(types.ApplyYAMLPatchType).AbsPath(collection, o.Metadata.Name).Body(o.text).Timeout(requestTimeout).
		SetHeader("Accept", runtime.ContentTypeJSON).Param("fieldManager", fieldManager).Param("force", "true").Do(ctx).Error()
	var status apierrors.APIStatus
	if o.Kind == "Secret" && errors.As(err, &status) && !apierrors.IsNotFound(err) {
		// The server's message may quote the data.
		return problem.Errorf("the API server refuses it (status %d)", status.Status().Code).
			WithRemedy("'kubectl apply --server-side --dry-run=server' says why")
	}
	if cause, _, quotesValue := strings.Cut(fmt.Sprint(err), ", got &"); quotesValue {
		return errors.New(cause) // The value may come from secrets/.
	}
	return err
}

// applyMarked applies an object so that isOurs holds for it.
func (a applier) applyMarked(ctx context.Context, o object) error {
	marked, err := withAnnotation(o, appliedAnnotation, "true")
	if err != nil {
		return err
	}
	return a.apply(ctx, marked)
}

// removeUnless spares an object that is still wanted under another spelling, as a ClusterRole with a namespace.
func (a applier) removeUnless(ctx context.Context, o object, wanted []object) error {
	for _, other := range wanted {
		o.APIVersion = other.APIVersion
		collection, err := a.collection(ctx, o)
		otherCollection, otherErr := a.collection(ctx, other)
		if err := cmp.Or(err, otherErr); err != nil || collection == otherCollection {
			return err
		}
	}
	return a.remove(ctx, o)
}

// remove deletes an object, but only one that was applied from here.
func (a applier) remove(ctx context.Context, o object) error {
	collection, err := a.collection(ctx, o)
	if errors.Is(err, errUnknownKind) {
		return nil // It has gone with its definition.
	} else if err != nil {
		return err
	}
	var current metav1.PartialObjectMetadata
	err = a.get(ctx, path.Join(collection, o.Metadata.Name), &current)
	if isOurs(current) {
		// A Job would leave its pods behind otherwise.
		options := &metav1.DeleteOptions{PropagationPolicy: new(metav1.DeletePropagationBackground), Preconditions: &metav1.Preconditions{UID: &current.UID}}
		err = a.client.REST().Delete().AbsPath(collection, o.Metadata.Name).Body(options).Timeout(requestTimeout).Do(ctx).Error()
	}
	return kubeclient.IgnoreNotFound(err)
}

func isOurs(current metav1.PartialObjectMetadata) bool {
	return slices.ContainsFunc(current.ManagedFields, func(fields metav1.ManagedFieldsEntry) bool { return fields.Manager == fieldManager })
}

// collection returns the path of the object's kind, in its namespace.
func (a applier) collection(ctx context.Context, o object) (string, error) {
	group := "/apis/" + o.APIVersion
	if !strings.Contains(o.APIVersion, "/") {
		group = "/api/" + o.APIVersion
	}
	if _, known := a.groups[group]; !known {
		var list metav1.APIResourceList
		if err := a.get(ctx, group, &list); err != nil && !apierrors.IsNotFound(err) {
			return "", err
		}
		a.groups[group] = list.APIResources
	}
	for _, resource := range a.groups[group] {
		switch {
		case resource.Kind != o.Kind || strings.Contains(resource.Name, "/"):
		case resource.Namespaced:
			return path.Join(group, "namespaces", cmp.Or(o.Metadata.Namespace, metav1.NamespaceDefault), resource.Name), nil
		default:
			return path.Join(group, resource.Name), nil
		}
	}
	return "", errUnknownKind
}

func (a applier) get(ctx context.Context, path string, reply any) error {
	body, err := a.client.REST().Get().AbsPath(path).SetHeader("Accept", runtime.ContentTypeJSON).Timeout(requestTimeout).DoRaw(ctx)
	if err != nil {
		return err
	}
	return json.Unmarshal(body, reply)
}
