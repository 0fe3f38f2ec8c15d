package enrolserver

import (
	"context"
	"strings"
	"time"

	coordinationv1 "k8s.io/api/coordination/v1"
	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/client-go/tools/cache"

	"imgbuild/controller/internal/admission"
	"imgbuild/controller/internal/view"
	"imgbuild/internal/api/clusterspec"
	"imgbuild/internal/api/clusterstate"
	"imgbuild/internal/kube/records"
)

// hardwareIndex finds Machines by UUID and, if they are open to readmission, by any of their hardware.
const (
	hardwareIndex = "hardware"
	openKey       = "open "
)

var machineKeyPrefix = clusterstate.Namespace + "/" + clusterstate.MachineName("")

func addIndex(cluster *view.View) error {
	return cluster.Records.AddIndexers(cache.Indexers{hardwareIndex: func(item any) (keys []string, _ error) {
		configMap := item.(*corev1.ConfigMap)
		if configMap.Labels[clusterstate.KindLabel] != clusterstate.KindMachine {
			return nil, nil
		}
		machine, _ := records.Decode[clusterstate.Machine](configMap) // A damaged record is reported when its name is asked for.
		record := machine.Record
		if record.Hardware.UUID != "" {
			keys = append(keys, admission.UUIDKey(record.Hardware))
		}
		if record.Readmit != "" {
			for _, key := range admission.HardwareKeys(record.Hardware) {
				keys = append(keys, openKey+key)
			}
		}
		return keys, nil
	}})
}

// indexed returns the node names with a key.
func (d *enroller) indexed(key string) []string {
	found, _ := d.cluster.Records.GetIndexer().IndexKeys(hardwareIndex, key) // It fails only on an unknown index.
	for i := range found {
		found[i] = strings.TrimPrefix(found[i], machineKeyPrefix)
	}
	return found
}

// readmittedAs returns the name that is open to this hardware. The machine may not know
// it, if an approval or a row gave it.
func (d *enroller) readmittedAs(hardware clusterspec.Hardware, now time.Time) string {
	for _, key := range admission.HardwareKeys(hardware) {
		for _, name := range d.indexed(openKey + key) {
			if machine, err := d.cluster.Machine(name); err == nil && admission.IsReadmitted(machine.Record, hardware, now) {
				return name
			}
		}
	}
	return ""
}

func (d *enroller) holder(ctx context.Context, name string, record clusterstate.Machine, claim admission.Claim) (admission.Holder, error) {
	holder := admission.NewHolder(record, d.cluster.Node(name))
	if holder.Record == nil || record.DeviceID == claim.DeviceID {
		return holder, nil
	}
	holder.RepeatedUUID = record.Readmit != "" && len(d.indexed(admission.UUIDKey(record.Hardware))) > 1
	if !record.Live {
		return holder, nil
	}
	lease, err := d.cluster.Client.Leases(corev1.NamespaceNodeLease).Get(ctx, name, metav1.GetOptions{})
	if apierrors.IsNotFound(err) {
		holder.LeaseRunOut = true
		return holder, nil
	}
	holder.LeaseRunOut = err == nil && hasRunOut(lease, time.Now())
	return holder, err
}

// hasRunOut goes by the API server's note of the last write, as renewTime is by the node's clock.
func hasRunOut(lease *coordinationv1.Lease, now time.Time) bool {
	var renewed time.Time
	for _, fields := range lease.ManagedFields {
		if fields.Time != nil && fields.Time.After(renewed) {
			renewed = fields.Time.Time
		}
	}
	if renewed.IsZero() && lease.Spec.RenewTime != nil {
		renewed = lease.Spec.RenewTime.Time
	}
	seconds := lease.Spec.LeaseDurationSeconds
	return seconds == nil || now.Sub(renewed) > time.Duration(*seconds)*time.Second
}

// readFoundings returns the foundings whose machines the cluster takes. They change only at a
// restore, which restarts the controller.
func readFoundings(ctx context.Context, cluster *view.View) ([]string, error) {
	var kubeSystem corev1.Namespace
	err := view.Retry(ctx, "read the cluster's founding", func() error {
		return cluster.Client.REST().Get().AbsPath(clusterstate.FoundingPath).Do(ctx).Into(&kubeSystem)
	})
	return clusterstate.Foundings(kubeSystem.ObjectMeta), err
}
