// Package controller is imgbuild-controller, which runs on every control plane.
//
// Its state is in the Kubernetes API, and all replicas work at once. There is no leader to
// wait for after a failure: each write creates an object or names the version that it
// replaces, so of two replicas one wins and the other looks again.
package controller

import (
	"context"
	"encoding/pem"
	"log/slog"
	"sync"

	"imgbuild/controller/internal/addons"
	"imgbuild/controller/internal/applier"
	"imgbuild/controller/internal/backups"
	"imgbuild/controller/internal/edits"
	"imgbuild/controller/internal/loadbalancer"
	"imgbuild/controller/internal/nodelabels"
	"imgbuild/controller/internal/nodesettings"
	"imgbuild/controller/internal/roles"
	"imgbuild/controller/internal/upgrade"
	"imgbuild/controller/internal/view"
	"imgbuild/controller/internal/volumes"
	"imgbuild/controller/internal/waves"
	"imgbuild/internal/api/clusterstate"
	"imgbuild/internal/osimage/proxyenv"
)

// Main returns the exit code when ctx ends, or when the controller cannot start.
func Main(ctx context.Context, args []string, log *slog.Logger) int {
	if len(args) > 0 {
		log.Error("imgbuild-controller takes no arguments: a control plane's agent starts it")
		return 2
	}
	slog.SetDefault(log)
	if err := proxyenv.Load("/"); err != nil {
		log.Warn("going on without the proxy", "cause", err)
	}
	if err := run(ctx); err != nil && ctx.Err() == nil {
		log.Error(err.Error())
		return 1
	}
	return 0
}

func run(ctx context.Context) error {
	var parts sync.WaitGroup
	defer parts.Wait()
	ctx, stop := context.WithCancel(ctx)
	defer stop()

	self, err := loadMachine()
	if err != nil {
		return err
	}
	client, clientset, err := self.connect()
	if err != nil {
		return err
	}
	if err := view.Retry(ctx, "set up the cluster's records", func() error { return seed(ctx, client, self) }); err != nil {
		return err
	}
	cluster, err := view.Start(ctx, client)
	if err != nil {
		return err
	}

	parts.Go(func() { nodelabels.Register(ctx, cluster, self.name) })
	parts.Go(func() { nodelabels.Run(ctx, cluster) })
	parts.Go(func() { nodesettings.Run(ctx, cluster) })
	parts.Go(func() { waves.Run(ctx, cluster) })
	parts.Go(func() { backups.Run(ctx, cluster, self.name, self.authority) })
	parts.Go(func() { edits.Run(ctx, cluster, self.authority) })
	parts.Go(func() {
		_ = view.Retry(ctx, "write the certificate of metrics-server", func() error {
			return addons.WriteMetricsCertificate(clusterstate.MetricsCertificateDir, self.authority)
		})
	})
	parts.Go(func() {
		applier.Run(ctx, cluster, pem.EncodeToMemory(&pem.Block{Type: "CERTIFICATE", Bytes: self.authority.Certificate().Raw}))
	})
	parts.Go(func() { loadbalancer.Run(ctx, cluster) })
	parts.Go(func() { volumes.Run(ctx, cluster, clientset) })
	parts.Go(func() { roles.Run(ctx, cluster, clientset) })
	parts.Go(func() { upgrade.Run(ctx, cluster) })
	slog.Info("started", "node", self.name)
	return decide(ctx, cluster, self)
}
