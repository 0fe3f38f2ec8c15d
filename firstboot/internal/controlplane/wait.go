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
	if err := retry(ctx, apiStartTimeout, func() error { return client.CheckReady(ctx) }); err != nil {
		client.Close()
		return nil, fmt.Errorf("the API server did not start: see 'journalctl -u kubelet' and /var/log/pods (%w)", err)
	}
	return client, nil
}

// retry calls try twice a second until it succeeds or patience runs out.
func retry(ctx context.Context, patience time.Duration, try func() error) error {
	for start := time.Now(); ; {
		if err := try(); err == nil || time.Since(start) >= patience {
			return err
		}
		if !backoff.Sleep(ctx, 500*time.Millisecond) {
			return ctx.Err()
		}
	}
}
