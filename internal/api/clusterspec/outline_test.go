package clusterspec

import (
	"encoding/json"
	"strings"
	"testing"
)

func TestAnOutlineHasNamesAndNoSecret(t *testing.T) {
	const object = `{"apiVersion":"v1","kind":"Secret","metadata":{"name":"shop","annotations":{"a":"HIDDEN"}},"stringData":{"a":"HIDDEN"}}`
	args := Component{Args: map[string]string{"flag": "HIDDEN"}}
	outline := Spec{
		APIServer: args, ControllerManager: args, Backups: Backups{S3: S3{AccessKey: "HIDDEN", SecretKey: "HIDDEN"}},
		Registries: []Registry{{Name: "registry.test", User: "HIDDEN", Password: "HIDDEN"}},
		Manifests:  []Manifest{{Objects: []json.RawMessage{json.RawMessage(object)}}},
	}.WithoutSecrets()
	text, err := json.Marshal(outline)
	if err != nil || strings.Contains(string(text), "HIDDEN") || NameOf(outline.Manifests[0].Objects[0]) != NameOf(json.RawMessage(object)) {
		t.Errorf("the outline is %s (%v)", text, err)
	}
}
