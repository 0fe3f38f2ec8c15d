package kubeapi

import (
	"context"
	"encoding/json"
	"net/http"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/types"

	"imgbuild/internal/api/clusterstate"
)

// Get decodes the object at path into reply.
func (c *Client) Get(ctx context.Context, path string, reply any) error {
	return c.do(ctx, c.rest.Get().AbsPath(path), reply)
}

// Create adds an object to the collection at path.
func (c *Client) Create(ctx context.Context, path string, object any) error {
	body, err := json.Marshal(object)
	if err != nil {
		return err
	}
	return c.do(ctx, c.rest.Post().AbsPath(path).SetHeader("Content-Type", "application/json").Body(body), &struct{}{})
}

// Patch applies a JSON merge patch to the object at path.
func (c *Client) Patch(ctx context.Context, path string, patch []byte) error {
	return c.do(ctx, c.rest.Patch(types.MergePatchType).AbsPath(path).Body(patch), &struct{}{})
}

// Delete removes the object at path.
func (c *Client) Delete(ctx context.Context, path string) error {
	return c.do(ctx, c.rest.Delete().AbsPath(path), &struct{}{})
}

// CheckMayWriteSecrets passes a Secret through authorisation and admission, and stores nothing.
func (c *Client) CheckMayWriteSecrets(ctx context.Context) error {
	return c.do(ctx, c.rest.Post().AbsPath("/api/v1/namespaces/kube-system/secrets").Param("dryRun", "All").
		SetHeader("Content-Type", "application/json").Body([]byte(`{"metadata":{"generateName":"imgbuild-"}}`)), &struct{}{})
}

// CreateIfAbsent adds an object, given as YAML, to the collection at path.
func (c *Client) CreateIfAbsent(ctx context.Context, path string, object []byte) error {
	err := c.do(ctx, c.rest.Post().AbsPath(path).SetHeader("Content-Type", "application/yaml").Body(object), &struct{}{})
	if apierrors.IsAlreadyExists(err) {
		return nil
	}
	return err
}

// Annotation returns one annotation of the object at path, or "". Only metadata is sent.
func (c *Client) Annotation(ctx context.Context, path, key string) (string, error) {
	var object struct {
		Metadata struct {
			Annotations map[string]string `json:"annotations"`
		} `json:"metadata"`
	}
	err := c.do(ctx, c.rest.Get().AbsPath(path).SetHeader("Accept", "application/json;as=PartialObjectMetadata;g=meta.k8s.io;v=v1"), &object)
	return object.Metadata.Annotations[key], err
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

// InFounding returns access to one founding only: TLS fails with an API server of any other.
// An empty ID changes nothing.
func (a Access) InFounding(id string) Access {
	if id != "" {
		a.ServerName = clusterstate.FoundingHost(id)
	}
	return a
}

// Foundings returns the foundings that the certificate of the API server names, its own first. A stock
// cluster names none. No credential is sent.
func Foundings(ctx context.Context, access Access) ([]string, error) {
	client, err := New(Access{Server: access.Server, ServerName: access.ServerName, CA: access.CA})
	if err != nil {
		return nil, err
	}
	defer client.Close()
	request, err := http.NewRequestWithContext(ctx, http.MethodGet, client.rest.Get().AbsPath("/version").URL().String(), nil)
	if err != nil {
		return nil, err
	}
	response, err := client.rest.Client.Do(request)
	if err != nil {
		return nil, client.explain(err)
	}
	defer response.Body.Close()
	if response.TLS == nil {
		return nil, client.explain(http.ErrSchemeMismatch)
	}
	return clusterstate.FoundingsOfHosts(response.TLS.PeerCertificates[0].DNSNames), nil
}
