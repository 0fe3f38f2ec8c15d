package controlplane

import (
	"maps"
	"testing"

	"sigs.k8s.io/yaml"
)

// Nodes wait while the ConfigMap has only its version. With any more, they would start pods.
func TestFoundingLeavesTheSettingsToTheController(t *testing.T) {
	var configMap struct {
		Data map[string]string `json:"data"`
	}
	must(t, yaml.Unmarshal(settingsConfigMap, &configMap))
	if !maps.Equal(configMap.Data, map[string]string{"version": "1"}) {
		t.Errorf("the ConfigMap starts with %v", configMap.Data)
	}
}
