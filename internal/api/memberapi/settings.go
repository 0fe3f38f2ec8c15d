package memberapi

import (
	"context"

	"imgbuild/internal/api/clusterspec"
)

// SendFirstSpec calls RouteFirstSpec.
func (c *Client) SendFirstSpec(ctx context.Context, host string, spec clusterspec.Spec) error {
	encoded, err := spec.Encode()
	if err != nil {
		return err
	}
	return order(ctx, c, host, RouteFirstSpec, encoded)
}
