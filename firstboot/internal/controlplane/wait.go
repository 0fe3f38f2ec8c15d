package controlplane

import (
	"context"
	"fmt"
	"time"

	"imgbuild/firstboot/internal/api"
	"imgbuild/firstboot/internal/backoff"
	"imgbuild/firstboot/internal/kubelet"
)

// apiStartTimeout suits an emulated machine that shares its cores.
const apiStartTimeout = 15 * time.Minute

// waitForAPI returns a client with the kubelet's credential, the one that is renewed.
func waitForAPI(ctx context.Context, host machine) (*api.Client, error) {
	identity, err := kubelet.LoadIdentity(host.root)
	if err != nil {
		return nil, err
	}
	client, err := api.New(identity.Access)
	if err != nil {
		return nil, err
	}
	if err := backoff.Poll(ctx, apiStartTimeout, func() error { return client.CheckReady(ctx) }); err != nil {
		client.Close()
		return nil, fmt.Errorf("the API server did not start: see 'journalctl -u kubelet' and /var/log/pods (%w)", err)
	}
	return client, nil
}
