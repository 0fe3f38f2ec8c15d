package controller

import (
	"context"
	"log/slog"
	"time"

	"golang.org/x/sync/errgroup"

	"imgbuild/controller/internal/admission"
	"imgbuild/controller/internal/audit"
	"imgbuild/controller/internal/csrapprover"
	"imgbuild/controller/internal/enrolserver"
	"imgbuild/controller/internal/revocation"
	"imgbuild/controller/internal/view"
)

// decide admits machines and answers their CSRs, until ctx ends or the join URL fails. It
// answers nobody before the revocations are whole, as etcd may just have been restored.
func decide(ctx context.Context, cluster *view.View, self machine) error {
	ledger, err := revocation.Open(ctx, cluster)
	if err != nil {
		return err
	}
	policy := func() admission.Policy {
		return admission.Policy{Spec: cluster.Spec().Spec, Revocations: ledger.Current(), Now: time.Now()}
	}
	trail := audit.New(slog.Default())

	parts, ctx := errgroup.WithContext(ctx)
	parts.Go(func() error { ledger.Enforce(ctx, trail); return nil })
	parts.Go(func() error { csrapprover.KeepHolders(ctx, cluster, policy); return nil })
	parts.Go(func() error { csrapprover.KeepRights(ctx, cluster.Client, trail); return nil })
	parts.Go(func() error { return csrapprover.Run(ctx, cluster, policy, self.name, trail) })
	parts.Go(func() error {
		return view.Retry(ctx, "serve the metrics", func() error { return trail.ServeMetrics(ctx) })
	})
	parts.Go(func() error {
		if err := view.Retry(ctx, "grant the rights to join", func() error { return csrapprover.GrantRights(ctx, cluster.Client) }); err != nil {
			return err
		}
		return enrolserver.Serve(ctx, cluster, policy, self.authority, trail)
	})
	return parts.Wait()
}
