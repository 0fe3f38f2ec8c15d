package kubeapi

import (
	"context"
	"encoding/json"
	"errors"
	"net/http"
)

// WatchNode calls changed for each change of a Node's metadata, until the connection or ctx ends.
func (c *Client) WatchNode(ctx context.Context, name string, changed func()) error {
	address := c.rest.Get().AbsPath("/api/v1/nodes").Param("watch", "true").Param("fieldSelector", "metadata.name="+name).
		Param("resourceVersion", "0").Timeout(0).URL()
	request, err := http.NewRequestWithContext(ctx, http.MethodGet, address.String(), nil)
	if err != nil {
		return err
	}
	request.Header.Set("Accept", "application/json;as=PartialObjectMetadata;g=meta.k8s.io;v=v1")
	patient := *c.rest.Client
	patient.Timeout = 0
	response, err := patient.Do(request)
	if err != nil {
		return err
	}
	defer response.Body.Close()
	if response.StatusCode != http.StatusOK {
		return errors.New(response.Status)
	}
	for events := json.NewDecoder(response.Body); ; changed() {
		if err := events.Decode(&struct{}{}); err != nil {
			return err
		}
	}
}
