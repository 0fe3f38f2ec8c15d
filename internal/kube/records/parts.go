package records

import (
	"context"
	"errors"
	"fmt"
	"strings"
	"time"

	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"imgbuild/internal/api/clusterspec"
	"imgbuild/internal/api/clusterstate"
	"imgbuild/internal/kube/kubeclient"
)

const (
	partKind = "manifests"
	partKey  = "part"
	// pushTime is far longer than a push takes from its first piece to its Spec.
	pushTime = time.Hour
)

func partPrefix(parts clusterspec.Parts) string { return partKind + "." + parts.Digest + "." }

// WriteParts stores the manifests of a Spec that is too large for one Secret, and returns what goes into that Secret.
func WriteParts(ctx context.Context, kube *kubeclient.Client, whole clusterspec.Spec) (clusterspec.Spec, error) {
	head, pieces, err := whole.Split()
	secrets := kube.Secrets(clusterstate.Namespace)
	for i := 0; i < len(pieces) && err == nil; i++ {
		secret := &corev1.Secret{
			ObjectMeta: metav1.ObjectMeta{Name: fmt.Sprint(partPrefix(head.Parts), i), Labels: map[string]string{clusterstate.KindLabel: partKind}},
			Data:       map[string][]byte{partKey: pieces[i]},
		}
		// An update repairs a piece that somebody has edited.
		if _, err = secrets.Create(ctx, secret, metav1.CreateOptions{}); apierrors.IsAlreadyExists(err) {
			_, err = secrets.Update(ctx, secret, metav1.UpdateOptions{})
		}
	}
	return head, err
}

// ReadParts returns the whole of a Spec from the API. A piece that is missing gives clusterspec.ErrDamagedParts.
func ReadParts(ctx context.Context, kube *kubeclient.Client, head clusterspec.Spec) (clusterspec.Spec, error) {
	var pieces [][]byte
	for i := range head.Parts.Count {
		secret, err := kube.Secrets(clusterstate.Namespace).Get(ctx, fmt.Sprint(partPrefix(head.Parts), i), metav1.GetOptions{})
		if apierrors.IsNotFound(err) {
			return head, clusterspec.ErrDamagedParts
		} else if err != nil {
			return head, err
		}
		pieces = append(pieces, secret.Data[partKey])
	}
	return head.Join(pieces)
}

// DeleteOldParts follows a push. It spares the pieces that another push may be about to name.
func DeleteOldParts(ctx context.Context, kube *kubeclient.Client, former, current clusterspec.Parts) error {
	secrets := kube.Secrets(clusterstate.Namespace)
	list, err := secrets.List(ctx, metav1.ListOptions{LabelSelector: clusterstate.KindLabel + "=" + partKind})
	if err != nil {
		return err
	}
	for _, secret := range list.Items {
		isOld := strings.HasPrefix(secret.Name, partPrefix(former)) || time.Since(secret.CreationTimestamp.Time) > pushTime
		if isOld && !strings.HasPrefix(secret.Name, partPrefix(current)) {
			err = errors.Join(err, kubeclient.IgnoreNotFound(secrets.Delete(ctx, secret.Name, metav1.DeleteOptions{})))
		}
	}
	return err
}
