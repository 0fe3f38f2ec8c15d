package applier

import (
	"context"
	"crypto/sha256"
	"encoding/hex"
	"encoding/json"
	"path"

	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/runtime"

	"imgbuild/controller/internal/view"
	"imgbuild/internal/api/clusterstate"
	"imgbuild/internal/kube/kubeclient"
)

const (
	// contentAnnotation is the digest of the manifest that a Job was made from.
	contentAnnotation = "imgbuild/content"
	// startedPrefix and that digest name the ConfigMap which records that the Job was started. It outlasts the Job.
	startedPrefix = "started."
)

// runsOnce reports whether an object is a Job, or a Pod that ends. To apply one again after it is gone would run it again.
func runsOnce(o object) bool {
	if o.APIVersion == "v1" && o.Kind == "Pod" {
		var pod corev1.Pod
		_ = json.Unmarshal(o.text, &pod) // The API server reports a malformed one.
		return pod.Spec.RestartPolicy == corev1.RestartPolicyNever || pod.Spec.RestartPolicy == corev1.RestartPolicyOnFailure
	}
	return o.APIVersion == "batch/v1" && o.Kind == "Job"
}

// onceRunner starts each content of a Job once.
type onceRunner struct {
	applier applier
	cluster *view.View
}

func (r onceRunner) run(ctx context.Context, o object) error {
	sum := sha256.Sum256(o.text)
	content := hex.EncodeToString(sum[:16])
	// The cached view may lag behind another controller's write.
	records := r.cluster.Client.ConfigMaps(clusterstate.Namespace)
	if _, err := records.Get(ctx, startedPrefix+content, metav1.GetOptions{}); !apierrors.IsNotFound(err) {
		return err
	}
	if err := r.start(ctx, o, content); err != nil {
		return err
	}
	record := &corev1.ConfigMap{ObjectMeta: metav1.ObjectMeta{Name: startedPrefix + content}, Data: map[string]string{"object": o.String()}}
	// This cannot wait for the next round, by which the Job may be gone.
	return view.Retry(ctx, "record that "+o.String()+" was started", func() error {
		if _, err := records.Create(ctx, record, metav1.CreateOptions{}); !apierrors.IsAlreadyExists(err) {
			return err
		}
		return nil
	})
}

// start replaces a run of other content, because a Job's pod template cannot be changed.
func (r onceRunner) start(ctx context.Context, o object, content string) error {
	o, err := withAnnotation(o, contentAnnotation, content)
	if err != nil {
		return err
	}
	collection, err := r.applier.collection(ctx, o)
	if err != nil {
		return err
	}
	var current metav1.PartialObjectMetadata
	if err := r.applier.get(ctx, path.Join(collection, o.Metadata.Name), &current); kubeclient.IgnoreNotFound(err) != nil {
		return err
	}
	// One that an earlier release made has no annotation. It counts as this run if the content fits it.
	if made := current.Annotations[contentAnnotation]; made == "" || made == content {
		if err := r.applier.apply(ctx, o); !apierrors.IsInvalid(err) || !isOurs(current) {
			return err
		}
	}
	return r.replace(ctx, collection, current, o)
}

func (r onceRunner) replace(ctx context.Context, collection string, current metav1.PartialObjectMetadata, o object) error {
	client := r.cluster.Client.REST()
	// A mistake in the new content must not end the last run. The server validates before it looks for the name.
	err := client.Post().AbsPath(collection).Param("dryRun", metav1.DryRunAll).Body(o.text).Timeout(requestTimeout).
		SetHeader("Content-Type", runtime.ContentTypeJSON).SetHeader("Accept", runtime.ContentTypeJSON).Do(ctx).Error()
	if err != nil && !apierrors.IsAlreadyExists(err) {
		return err
	}
	withPods := metav1.DeletePropagationBackground
	options := &metav1.DeleteOptions{PropagationPolicy: &withPods, Preconditions: &metav1.Preconditions{UID: &current.UID}}
	err = client.Delete().AbsPath(collection, o.Metadata.Name).Body(options).Timeout(requestTimeout).Do(ctx).Error()
	if kubeclient.IgnoreNotFound(err) != nil {
		return err
	}
	// Unlike an apply, this fails while the last run is still being deleted.
	return client.Post().AbsPath(collection).Param("fieldManager", fieldManager).Body(o.text).Timeout(requestTimeout).
		SetHeader("Content-Type", runtime.ContentTypeJSON).SetHeader("Accept", runtime.ContentTypeJSON).Do(ctx).Error()
}

func withAnnotation(o object, key, value string) (object, error) {
	var whole unstructured.Unstructured
	if err := whole.UnmarshalJSON(o.text); err != nil {
		return o, err
	}
	// An empty "annotations:" in YAML is null, which SetNestedField does not replace.
	if annotations, _, _ := unstructured.NestedFieldNoCopy(whole.Object, "metadata", "annotations"); annotations == nil {
		whole.SetAnnotations(nil)
	}
	if err := unstructured.SetNestedField(whole.Object, value, "metadata", "annotations", key); err != nil {
		return o, err
	}
	var err error
	o.text, err = whole.MarshalJSON()
	return o, err
}
