package admin

import (
	"cmp"
	"encoding/json"
	"fmt"
	"strings"
	"testing"

	"imgbuild/internal/api/clusterspec"
)

func specWithObjects(objects ...string) clusterspec.Spec {
	manifest := clusterspec.Manifest{File: "a.yaml"}
	for _, object := range objects {
		manifest.Objects = append(manifest.Objects, json.RawMessage(object))
	}
	return clusterspec.Spec{Manifests: []clusterspec.Manifest{manifest}}
}

func objectText(apiVersion, kind, namespace, name, rest string) string {
	return fmt.Sprintf(`{"apiVersion":%q,"kind":%q,"metadata":{"namespace":%q,"name":%q%s}`, apiVersion, kind, namespace, name, cmp.Or(rest, "}"))
}

func TestWhatLeavesTheDirectory(t *testing.T) {
	stays := objectText("v1", "ConfigMap", "busy", "stays", "")
	old := specWithObjects(stays,
		objectText("apps/v1", "Deployment", "shop", "web", ""),
		objectText("v1", "Namespace", "", "shop", ""), objectText("v1", "Namespace", "", "busy", ""),
		objectText("v1", "PersistentVolumeClaim", "shop", "data", ""),
		objectText("v1", "Secret", "shop", "kept", `,"annotations":{"helm.sh/resource-policy":"keep"}}`),
		objectText("apps/v1", "StatefulSet", "shop", "db", `},"spec":{"persistentVolumeClaimRetentionPolicy":{"whenDeleted":"Delete"}}`),
		objectText("autoscaling/v1", "HorizontalPodAutoscaler", "", "respelt", ""),
	)
	next := specWithObjects(stays, objectText("autoscaling/v2", "HorizontalPodAutoscaler", "default", "respelt", ""))
	for _, c := range []struct {
		words Deletions
		want  string
	}{
		{Deletions{}, "[Deployment shop/web] 5 0"},
		{Deletions{KeepAll: true}, "[] 0 6"},
		{Deletions{Named: []string{"Namespace/shop", "persistentvolumeclaim/shop/data"}}, "[Deployment shop/web Namespace shop PersistentVolumeClaim shop/data] 3 0"},
		{Deletions{Named: []string{"configmap/busy/stays"}}, "has left the directory since"},
		{Deletions{Named: []string{"namespace/busy"}}, "would take ConfigMap busy/stays with it"},
	} {
		d, err := findDepartures(old, next, c.words)
		got := fmt.Sprint(d.deleted, len(d.guarded), len(d.kept))
		if err != nil {
			got = err.Error()
		}
		if !strings.Contains(got, c.want) {
			t.Errorf("%+v gives %s, want %s", c.words, got, c.want)
		}
	}
}

func TestARemovalLastsUntilItIsDoneOrTakenBack(t *testing.T) {
	object := objectText("apps/v1", "Deployment", "shop", "web", "")
	old := clusterspec.Spec{Removals: []clusterspec.ObjectName{clusterspec.NameOf([]byte(object))}}
	var none departures
	if len(none.removalsFor(old, specWithObjects(), false)) != 1 {
		t.Error("it is dropped before it is done")
	}
	if len(none.removalsFor(old, specWithObjects(), true))+len(none.removalsFor(old, specWithObjects(object), false)) > 0 {
		t.Error("it stays after it is done, or after the object has come back")
	}
}
