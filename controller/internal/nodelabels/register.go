package nodelabels

import (
	"context"
	"time"

	corev1 "k8s.io/api/core/v1"

	"imgbuild/controller/internal/view"
	"imgbuild/internal/api/clusterstate"
	"imgbuild/internal/kube/records"
	"imgbuild/pkg/nodeconfig"
)

// Register keeps the record that makes name a control plane's, until ctx ends. That the
// controller can write it is the proof that this machine holds the CA key.
func Register(ctx context.Context, cluster *view.View, name string) {
	recordName := clusterstate.MachineName(name)
	loop := view.NewLoop("register this control plane", func(ctx context.Context, _ string) error {
		stored, err := cluster.Machine(name)
		if err != nil || stored.Record.Role == nodeconfig.ControlPlane {
			return err
		}
		stored.Record = clusterstate.Machine{
			Version: clusterstate.Version, Name: name, Role: nodeconfig.ControlPlane,
			AdmittedBy: clusterstate.ByCAKey, Admitted: time.Now().UTC().Truncate(time.Second),
		}
		_, err = records.Write(ctx, cluster.Client, recordName, clusterstate.KindMachine, stored)
		return err
	})
	view.OnChange(cluster.Records, func(record *corev1.ConfigMap) {
		if record.Name == recordName {
			loop.Add(name)
		}
	})
	loop.Add(name)
	loop.Run(ctx, 1)
}
