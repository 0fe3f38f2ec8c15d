package admin

import (
	"slices"
	"testing"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"imgbuild/internal/api/clusterstate"
)

func TestARollbackFailsTheApplyWhileTheNodeStillSeemsDown(t *testing.T) {
	report := clusterstate.SettingsReport{Refused: true, Problem: "they cut the node off"}
	node := corev1.Node{ObjectMeta: metav1.ObjectMeta{Annotations: map[string]string{clusterstate.SettingsReportAnnotation: report.String()}}}
	c := listing{nodes: map[string]corev1.Node{"box": node}}
	got := nodeProgress{silent: []string{"box", "off"}}.with(setupProgress{refused: []string{"box"}}, c)
	if !slices.Equal(got.silent, []string{"off"}) || !slices.Equal(got.problems, []string{"box: they cut the node off"}) {
		t.Errorf("got %+v", got)
	}
}
