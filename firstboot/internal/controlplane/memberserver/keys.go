package memberserver

import (
	"context"
	"fmt"
	"net/http"
	"slices"

	"imgbuild/internal/api/clusterkeys"
	"imgbuild/internal/api/clustertls"
	"imgbuild/internal/api/memberapi"
	"imgbuild/internal/text/problem"
)

// KeyBackend is the part of a Backend that gives and takes keys.
type KeyBackend struct {
	Keyring        func() clusterkeys.Keyring
	SetKeyring     func(context.Context, clusterkeys.Keyring) error
	SetAuthorities func(clusterkeys.Authorities) error
	Purge          func(context.Context) error
}

type handler = func(context.Context, *answer, *http.Request) error

func (b KeyBackend) routes() map[string]handler {
	return map[string]handler{
		memberapi.RouteKeyring: func(_ context.Context, w *answer, _ *http.Request) error {
			_, err := w.Write(b.Keyring().Encode())
			return err
		},
		memberapi.RouteSetKeyring: order(func(ctx context.Context, encoded []byte) error {
			keyring, err := clusterkeys.ParseKeyring(encoded)
			if err != nil {
				return fmt.Errorf("the order is refused, as %w", err)
			}
			return b.SetKeyring(ctx, keyring)
		}),
		memberapi.RouteSetAuthorities: order(func(_ context.Context, authorities clusterkeys.Authorities) error {
			if err := authorities.Check(); err != nil {
				return fmt.Errorf("the order is refused, as %w", err)
			}
			return b.SetAuthorities(authorities)
		}),
		memberapi.RoutePurge: order(func(ctx context.Context, _ struct{}) error { return b.Purge(ctx) }),
	}
}

// forKeyHolders refuses admins. Their certificates can be revoked, and the keys that they could take cannot.
func forKeyHolders(work handler) handler {
	return func(ctx context.Context, w *answer, r *http.Request) error {
		if !slices.Contains(r.TLS.PeerCertificates[0].Subject.Organization, clustertls.ControlPlanes) {
			return problem.New("only a holder of the CA key may read or change keys", "use a cluster directory that has secrets/")
		}
		return work(ctx, w, r)
	}
}
