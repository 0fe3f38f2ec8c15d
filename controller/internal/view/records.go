package view

import (
	"context"
	"fmt"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"imgbuild/internal/api/clusterstate"
)

// The indexes of View.Records.
const (
	byDevice = "device"
	byKind   = "kind"
)

// Stored is a record with the version of its ConfigMap, which is empty if there is none.
type Stored[R clusterstate.Record] struct {
	Record          R
	ResourceVersion string
	// text may hold fields of a later release, which Write keeps.
	text string
}

// Exists tells a record from the lack of one.
func (s Stored[R]) Exists() bool { return s.ResourceVersion != "" }

// Read returns a record from the picture. One that cannot be decoded is an error, never absent.
func Read[R clusterstate.Record](v *View, name string) (Stored[R], error) {
	return Decode[R](Get[*corev1.ConfigMap](v.Records, clusterstate.Namespace+"/"+name))
}

// Decode returns the record in a ConfigMap, which may be nil.
func Decode[R clusterstate.Record](configMap *corev1.ConfigMap) (Stored[R], error) {
	if configMap == nil {
		return Stored[R]{}, nil
	}
	record, err := clusterstate.Decode[R](configMap.Data[clusterstate.RecordKey])
	if err != nil {
		return Stored[R]{}, fmt.Errorf("ConfigMap %s/%s: %w", configMap.Namespace, configMap.Name, err)
	}
	return Stored[R]{record, configMap.ResourceVersion, configMap.Data[clusterstate.RecordKey]}, nil
}

// Write creates a record, or replaces the version that was read. kind is for
// clusterstate.KindLabel, and may be empty.
func Write[R clusterstate.Record](ctx context.Context, v *View, name, kind string, stored Stored[R]) (Stored[R], error) {
	configMap := &corev1.ConfigMap{
		ObjectMeta: metav1.ObjectMeta{Name: name, ResourceVersion: stored.ResourceVersion},
		Data:       map[string]string{clusterstate.RecordKey: clusterstate.Rewrite(stored.text, stored.Record)},
	}
	if kind != "" {
		configMap.Labels = map[string]string{clusterstate.KindLabel: kind}
	}
	var err error
	if records := v.Client.ConfigMaps(clusterstate.Namespace); stored.Exists() {
		configMap, err = records.Update(ctx, configMap, metav1.UpdateOptions{})
	} else {
		configMap, err = records.Create(ctx, configMap, metav1.CreateOptions{})
	}
	if err != nil {
		return stored, err
	}
	return Stored[R]{stored.Record, configMap.ResourceVersion, configMap.Data[clusterstate.RecordKey]}, nil
}

// Machine returns the record of a node name.
func (v *View) Machine(name string) (Stored[clusterstate.Machine], error) {
	return Read[clusterstate.Machine](v, clusterstate.MachineName(name))
}

// MachineOfDevice returns the record that has a device key.
func (v *View) MachineOfDevice(deviceID string) (Stored[clusterstate.Machine], error) {
	if found := v.indexed(byDevice, deviceID); len(found) > 0 {
		return Decode[clusterstate.Machine](found[0])
	}
	return Stored[clusterstate.Machine]{}, nil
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
		if machine, err := Decode[clusterstate.Machine](configMap); err == nil && machine.Record.DeviceID != "" {
			return []string{machine.Record.DeviceID}, nil
		}
	}
	return nil, nil // An error here would panic the informer.
}
