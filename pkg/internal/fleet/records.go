package fleet

import (
	"context"
	"encoding/json"
	"fmt"
	"maps"

	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/client-go/util/retry"

	"imgbuild/internal/clusterstate"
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
		after := clusterstate.Encode(record)
		if after == before {
			return nil
		}
		stored.Data[clusterstate.RecordKey], err = keepUnknownFields(stored.Data[clusterstate.RecordKey], before, after)
		if err == nil {
			_, err = records.Update(ctx, stored, metav1.UpdateOptions{})
		}
		return err
	})
	return err == nil, f.api.Explain(ignoreNotFound(err))
}

// keepUnknownFields returns edited, with those fields of stored that this release did not
// understand. The controller may be of a later release than the command line.
func keepUnknownFields(stored, understood, edited string) (string, error) {
	var fields [3]map[string]json.RawMessage
	for i, text := range []string{stored, understood, edited} {
		if err := json.Unmarshal([]byte(text), &fields[i]); err != nil {
			return "", err
		}
	}
	for key := range fields[1] {
		delete(fields[0], key)
	}
	maps.Copy(fields[0], fields[2])
	text, err := json.Marshal(fields[0])
	return string(text), err
}

func ignoreNotFound(err error) error {
	if apierrors.IsNotFound(err) {
		return nil
	}
	return err
}
