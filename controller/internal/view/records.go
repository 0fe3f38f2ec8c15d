package view

import (
	corev1 "k8s.io/api/core/v1"

	"imgbuild/internal/api/clusterspec"
	"imgbuild/internal/api/clusterstate"
	"imgbuild/internal/kube/records"
	"imgbuild/pkg/nodeconfig"
)

// The indexes of View.Records.
const (
	byDevice = "device"
	byKind   = "kind"
)

// Read returns a record from the picture. One that cannot be decoded is an error, never absent.
func Read[R clusterstate.Record](v *View, name string) (records.Stored[R], error) {
	return records.Decode[R](Get[*corev1.ConfigMap](v.Records, clusterstate.Namespace+"/"+name))
}

// Machine returns the record of a node name.
func (v *View) Machine(name string) (records.Stored[clusterstate.Machine], error) {
	return Read[clusterstate.Machine](v, clusterstate.MachineName(name))
}

// MachineOfDevice returns the record that has a device key.
func (v *View) MachineOfDevice(deviceID string) (records.Stored[clusterstate.Machine], error) {
	if found := v.indexed(byDevice, deviceID); len(found) > 0 {
		return records.Decode[clusterstate.Machine](found[0])
	}
	return records.Stored[clusterstate.Machine]{}, nil
}

// OfKind returns the ConfigMaps with that clusterstate.KindLabel.
func (v *View) OfKind(kind string) []*corev1.ConfigMap { return v.indexed(byKind, kind) }

func (v *View) indexed(index, value string) []*corev1.ConfigMap {
	items, _ := v.Records.GetIndexer().ByIndex(index, value) // It fails only on an unknown index.
	found := make([]*corev1.ConfigMap, len(items))
	for i, item := range items {
		found[i] = item.(*corev1.ConfigMap)
	}
	return found
}

func kindOf(item any) ([]string, error) {
	return []string{item.(*corev1.ConfigMap).Labels[clusterstate.KindLabel]}, nil
}

func deviceOf(item any) ([]string, error) {
	configMap := item.(*corev1.ConfigMap)
	if configMap.Labels[clusterstate.KindLabel] == clusterstate.KindMachine {
		if machine, err := records.Decode[clusterstate.Machine](configMap); err == nil && machine.Record.DeviceID != "" {
			return []string{machine.Record.DeviceID}, nil
		}
	}
	return nil, nil // An error here would panic the informer.
}

// IsControlPlane goes by the record, since a node can label itself.
func (v *View) IsControlPlane(name string) bool {
	machine, _ := v.Machine(name) // One that cannot be read is none.
	return machine.Record.Role == nodeconfig.ControlPlane
}

// RowOf returns a joined machine's row, or the zero row.
func (v *View) RowOf(spec *Spec, machine clusterstate.Machine) clusterspec.Row {
	return machine.RowIn(spec.Inventory, func(name string) bool {
		other, err := v.Machine(name)
		return err != nil || other.Exists()
	})
}
