package admin

import (
	"context"
	"fmt"

	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/client-go/util/retry"

	"imgbuild/internal/api/clusterstate"
)

func decodeRecord[R clusterstate.Record](stored *corev1.ConfigMap) (R, error) {
	record, err := clusterstate.Decode[R](stored.Data[clusterstate.RecordKey])
	if err != nil {
		err = fmt.Errorf("ConfigMap %s/%s: %w", clusterstate.Namespace, stored.Name, err)
	}
	return record, err
}

// getRecord returns the zero record when there is none.
func getRecord[R clusterstate.Record](ctx context.Context, f *Fleet, name string) (record R, err error) {
	stored, err := f.kube.ConfigMaps(clusterstate.Namespace).Get(ctx, name, metav1.GetOptions{})
	if err != nil {
		return record, f.api.Explain(ignoreNotFound(err))
	}
	return decodeRecord[R](stored)
}

// updateRecord edits a record without losing anybody else's write, and reports whether it exists.
func updateRecord[R clusterstate.Record](ctx context.Context, f *Fleet, name string, edit func(*R) error) (bool, error) {
	records := f.kube.ConfigMaps(clusterstate.Namespace)
	err := retry.RetryOnConflict(retry.DefaultBackoff, func() error {
		stored, err := records.Get(ctx, name, metav1.GetOptions{})
		if err != nil {
			return err
		}
		record, err := decodeRecord[R](stored)
		if err != nil {
			return err
		}
		before := clusterstate.Encode(record)
		if err := edit(&record); err != nil {
			return err
		}
		if clusterstate.Encode(record) == before {
			return nil
		}
		stored.Data[clusterstate.RecordKey] = clusterstate.Rewrite(stored.Data[clusterstate.RecordKey], record)
		_, err = records.Update(ctx, stored, metav1.UpdateOptions{})
		return err
	})
	return err == nil, f.api.Explain(ignoreNotFound(err))
}

func ignoreNotFound(err error) error {
	if apierrors.IsNotFound(err) {
		return nil
	}
	return err
}
