// Package roles gives people's credentials their rights, and gives viewers the settings without their secrets.
package roles

import (
	"context"
	"embed"
	"sync"
	"time"

	"k8s.io/client-go/kubernetes"

	"imgbuild/controller/internal/applier"
	"imgbuild/controller/internal/view"
	"imgbuild/internal/api/clusterstate"
	"imgbuild/internal/kube/records"
)

// repairInterval is how soon rights or an outline that somebody has deleted are back.
const repairInterval = 5 * time.Minute

//go:embed objects
var objects embed.FS

// Run returns when ctx ends.
func Run(ctx context.Context, cluster *view.View, clientset kubernetes.Interface) {
	var parts sync.WaitGroup
	defer parts.Wait()
	parts.Go(func() { keepEditors(ctx, clientset) })

	const key = "viewers"
	var loop *view.Loop
	loop = view.NewLoop("grant the rights", func(ctx context.Context, _ string) error {
		loop.AddAfter(key, repairInterval)
		// The outline goes last, as it tells the command line that the roles are there.
		if err := applier.Files(ctx, cluster.Client, objects); err != nil {
			return err
		}
		return publishOutline(ctx, cluster)
	})
	cluster.OnSpec(func() { loop.Add(key) })
	loop.Add(key)
	loop.Run(ctx, 1)
}

func publishOutline(ctx context.Context, cluster *view.View) error {
	spec := cluster.Spec()
	stored, err := view.Read[clusterstate.Outline](cluster, clusterstate.OutlineName)
	if err != nil || stored.Exists() && stored.Record.SpecDigest == spec.Digest {
		return err
	}
	whole, err := records.ReadParts(ctx, cluster.Client, spec.Spec)
	if err != nil {
		return err
	}
	encoded, err := whole.WithoutSecrets().Encode()
	if err != nil {
		return err
	}
	stored.Record = clusterstate.Outline{Version: clusterstate.Version, SpecDigest: spec.Digest, Spec: encoded}
	_, err = records.Write(ctx, cluster.Client, clusterstate.OutlineName, "", stored)
	return err
}
