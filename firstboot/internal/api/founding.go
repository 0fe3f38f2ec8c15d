package api

import (
	"context"
	"encoding/json"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/types"
)

// CheckReady fails until the API server has started and reaches etcd.
func (c *Client) CheckReady(ctx context.Context) error {
	if err := c.rest.Get().AbsPath("/readyz").MaxRetries(0).Do(ctx).Error(); err != nil {
		return c.explain(err)
	}
	return nil
}

// CreateIfAbsent adds an object, given as YAML, to the collection at path.
func (c *Client) CreateIfAbsent(ctx context.Context, path string, object []byte) error {
	err := c.do(ctx, c.rest.Post().AbsPath(path).SetHeader("Content-Type", "application/yaml").Body(object), &struct{}{})
	if apierrors.IsAlreadyExists(err) {
		return nil
	}
	return err
}

// ConfigMapAnnotation returns one annotation of a ConfigMap, or "".
func (c *Client) ConfigMapAnnotation(ctx context.Context, namespace, name, key string) (string, error) {
	var configMap struct {
		Metadata struct {
			Annotations map[string]string `json:"annotations"`
		} `json:"metadata"`
	}
	err := c.do(ctx, c.rest.Get().AbsPath("/api/v1/namespaces", namespace, "configmaps", name), &configMap)
	return configMap.Metadata.Annotations[key], err
}

// ConfigMapChange leaves the keys that it does not name as they are.
type ConfigMapChange struct {
	Metadata Metadata          `json:"metadata,omitzero"`
	Data     map[string]string `json:"data,omitempty"`
}

// PatchConfigMap makes the change in one request.
func (c *Client) PatchConfigMap(ctx context.Context, namespace, name string, change ConfigMapChange) error {
	patch, err := json.Marshal(change)
	if err != nil {
		return err
	}
	return c.do(ctx, c.rest.Patch(types.MergePatchType).AbsPath("/api/v1/namespaces", namespace, "configmaps", name).Body(patch), &struct{}{})
}
