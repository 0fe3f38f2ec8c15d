package enrolserver

import (
	"testing"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"imgbuild/internal/api/clusterstate"
)

func TestADevicesFirstNameCounts(t *testing.T) {
	r := &register{deviceOf: map[string]string{}, namesOf: map[string][]string{}}
	for i, step := range []struct {
		name, device string
		exists       bool
		want         string
		count        int
	}{
		{"z", "ours", true, "z", 1},
		{"a", "ours", true, "z", 2},
		{"z", "ours", true, "z", 2},
		{"cp", "", true, "z", 3},
		{"a", "ours", false, "z", 2},
		{"z", "successor", true, "", 2},
		{"cp", "", false, "", 1},
	} {
		r.note(&corev1.ConfigMap{
			ObjectMeta: metav1.ObjectMeta{Namespace: clusterstate.Namespace, Name: clusterstate.MachineName(step.name)},
			Data:       map[string]string{clusterstate.RecordKey: clusterstate.Encode(clusterstate.Machine{Version: clusterstate.Version, DeviceID: step.device})},
		}, step.exists)
		if got := r.nameOf("ours"); got != step.want || r.count() != step.count {
			t.Fatalf("after step %d the device holds %q of %d names, want %q of %d", i, got, r.count(), step.want, step.count)
		}
	}
}
