package memberapi

import (
	"context"

	"imgbuild/internal/api/clusterkeys"
)

// The routes for keys. Only a client of clustertls.ControlPlanes may call them, which proves that it has the CA key.
const (
	// RouteKeyring returns the machine's encoded clusterkeys.Keyring.
	RouteKeyring = "GET /v1/keyring"
	// RouteSetKeyring takes an encoded clusterkeys.Keyring, as a JSON string. The machine also keeps the keys that it has.
	RouteSetKeyring = "PUT /v1/keyring"
	// RouteSetAuthorities takes clusterkeys.Authorities, and returns once they are safely stored. The machine then
	// restarts its agent and all its static pods.
	RouteSetAuthorities = "PUT /v1/authorities"
	// RoutePurge returns once the machine's etcd database has no earlier version of any object.
	RoutePurge = "POST /v1/purge"
)

// Keys describes the keys of a control plane.
type Keys struct {
	Encryption clusterkeys.KeyringSummary `json:"encryption,omitzero"`
	// Authorities is the digest of its clusterkeys.Authorities.
	Authorities string `json:"authorities"`
	// InForce is true once its pods have come up with these keys.
	InForce bool `json:"inForce"`
}

// Keyring calls RouteKeyring.
func (c *Client) Keyring(ctx context.Context, host string) (clusterkeys.Keyring, error) {
	body, err := c.read(ctx, host, RouteKeyring, nil)
	if err != nil || len(body) == 0 {
		return clusterkeys.Keyring{}, err
	}
	return clusterkeys.ParseKeyring(body)
}

// SetKeyring calls RouteSetKeyring.
func (c *Client) SetKeyring(ctx context.Context, host string, keyring clusterkeys.Keyring) error {
	return order(ctx, c, host, RouteSetKeyring, keyring.Encode())
}

// SetAuthorities calls RouteSetAuthorities.
func (c *Client) SetAuthorities(ctx context.Context, host string, authorities clusterkeys.Authorities) error {
	return order(ctx, c, host, RouteSetAuthorities, authorities)
}

// Purge calls RoutePurge.
func (c *Client) Purge(ctx context.Context, host string) error {
	return order(ctx, c, host, RoutePurge, struct{}{})
}
