package admin

import (
	"context"
	"errors"

	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"imgbuild/internal/api/clusterspec"
	"imgbuild/internal/api/clusterstate"
	"imgbuild/internal/kube/kubeclient"
	"imgbuild/internal/kube/records"
	"imgbuild/internal/text/problem"
)

var (
	errNoController = problem.New("the cluster does not run imgbuild-controller yet",
		"if its control plane is still starting, try again in a minute; a cluster that imgbuild did not found is run with kubectl")
	errOvertaken = problem.New("somebody else changed the cluster's settings meanwhile", "run the command again")
)

// storedSpec is the API's copy of the Spec.
type storedSpec struct {
	clusterspec.Spec
	// secret is nil in a cluster that has none.
	secret *corev1.Secret
	// unreadable says why the secret gave no Spec.
	unreadable error
	// denied is set for a viewer, who has got the outline. secret then has only the digest.
	denied error
}

func (f *Fleet) readSpec(ctx context.Context) (storedSpec, error) {
	secret, err := f.kube.Secrets(clusterstate.Namespace).Get(ctx, clusterstate.SpecSecret, metav1.GetOptions{})
	if apierrors.IsForbidden(err) {
		return f.readOutline(ctx, f.api.Explain(err))
	} else if err != nil {
		return storedSpec{}, f.api.Explain(kubeclient.IgnoreNotFound(err))
	}
	stored := storedSpec{secret: secret}
	stored.Spec, stored.unreadable = clusterspec.Decode(secret.Data[clusterstate.SpecKey])
	return stored, nil
}

// readOutline returns denied if the outline cannot be read either.
func (f *Fleet) readOutline(ctx context.Context, denied error) (storedSpec, error) {
	outline, err := getRecord[clusterstate.Outline](ctx, f, clusterstate.OutlineName)
	if err != nil || outline.Version == 0 {
		return storedSpec{}, denied
	}
	stored := storedSpec{secret: &corev1.Secret{}, denied: denied}
	metav1.SetMetaDataAnnotation(&stored.secret.ObjectMeta, clusterstate.SpecDigestAnnotation, outline.SpecDigest)
	stored.Spec, stored.unreadable = clusterspec.Decode(outline.Spec)
	return stored, nil
}

// readManifests completes a Spec that is stored in parts. Few commands need those.
func (f *Fleet) readManifests(ctx context.Context, stored *storedSpec) error {
	whole, err := records.ReadParts(ctx, f.kube, stored.Spec)
	if errors.Is(err, clusterspec.ErrDamagedParts) {
		stored.unreadable = err
		return nil
	}
	stored.Spec = whole
	return f.api.Explain(err)
}

// usable says why a command cannot rely on the Spec.
func (s storedSpec) usable() error {
	if s.secret == nil {
		return errNoController
	}
	return s.unreadable
}

// Digest is the digest that control planes report. Its writer made it from the fields that its own release knows.
func (s storedSpec) Digest() string {
	if s.secret != nil && s.secret.Annotations[clusterstate.SpecDigestAnnotation] != "" {
		return s.secret.Annotations[clusterstate.SpecDigestAnnotation]
	}
	return s.Spec.Digest()
}

// pushSpec replaces the Spec, unless it has changed since it was read as base. pushes is nil to keep the history.
func (f *Fleet) pushSpec(ctx context.Context, base storedSpec, next clusterspec.Spec, pushes clusterstate.History) error {
	err := records.PushSpec(ctx, f.kube, base.secret, next, pushes)
	if apierrors.IsConflict(err) {
		return errOvertaken
	}
	return f.api.Explain(err)
}

// editSpec pushes one change to the cluster's Spec, and no edit of the directory.
func (f *Fleet) editSpec(ctx context.Context, base storedSpec, change func(*clusterspec.Spec)) error {
	// The digest is that of the whole Spec, as 'cluster apply' makes it.
	if err := f.readManifests(ctx, &base); err != nil {
		return err
	}
	if err := base.usable(); err != nil {
		return err
	}
	next := base.Spec
	change(&next)
	return f.pushSpec(ctx, base, next, nil)
}
