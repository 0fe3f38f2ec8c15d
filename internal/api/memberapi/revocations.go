package memberapi

import (
	"context"

	"imgbuild/internal/api/clusterstate"
)

// AddRevocations calls RouteAddRevocations.
func (c *Client) AddRevocations(ctx context.Context, host string, ledger clusterstate.Revocations) error {
	return order(ctx, c, host, RouteAddRevocations, ledger)
}
