package controlplane

import (
	"context"
	_ "embed"
	"encoding/json"
	"net/http"
	"os"

	"k8s.io/client-go/tools/clientcmd"
	"k8s.io/client-go/tools/clientcmd/api"
)

const (
	publicConfigMaps = "/api/v1/namespaces/kube-public/configmaps"
	publicRBAC       = "/apis/rbac.authorization.k8s.io/v1/namespaces/kube-public"
	// foundedAnnotation, on our ConfigMap, is the digest of the config that filled the API.
	// It is kept in etcd so that it cannot outlive what it describes.
	foundedAnnotation = "imgbuild/founded-with"
)

var (
	//go:embed objects/configmap.yaml
	settingsConfigMap []byte
	//go:embed objects/role.yaml
	settingsRole []byte
	//go:embed objects/rolebinding.yaml
	settingsRoleBinding []byte
)

// configMap is what we read of a ConfigMap, and a merge patch for one.
type configMap struct {
	Metadata struct {
		Annotations map[string]string `json:"annotations,omitempty"`
	} `json:"metadata,omitzero"`
	Data map[string]string `json:"data,omitempty"`
}

func (c apiClient) isFoundedWith(ctx context.Context, config kubeadmConfig) (bool, error) {
	body, err := c.call(ctx, http.MethodGet, publicConfigMaps+"/imgbuild", "", nil)
	if hasStatus(err, http.StatusNotFound) || hasStatus(err, http.StatusForbidden) {
		return false, nil
	}
	if err != nil {
		return false, err
	}
	var settings configMap
	if err := json.Unmarshal(body, &settings); err != nil {
		return false, err
	}
	return settings.Metadata.Annotations[foundedAnnotation] == config.digest(), nil
}

// found fills the API with what joining nodes need.
func found(ctx context.Context, host machine, config kubeadmConfig) error {
	// The first phase that uses the API also gives admin.conf its rights.
	if err := host.runPhase(ctx, config, "upload-config", "all"); err != nil {
		return err
	}
	admin, err := newAPIClient(host.path(adminKubeconfig))
	if err != nil {
		return err
	}
	// This precedes the rights to join, or an early node would take this for a stock cluster.
	for _, object := range []struct {
		collection string
		text       []byte
	}{
		{publicConfigMaps, settingsConfigMap},
		{publicRBAC + "/roles", settingsRole},
		{publicRBAC + "/rolebindings", settingsRoleBinding},
	} {
		_, err := admin.call(ctx, http.MethodPost, object.collection, "application/yaml", object.text)
		if err != nil && !hasStatus(err, http.StatusConflict) {
			return err
		}
	}
	if err := host.runPhase(ctx, config, "mark-control-plane"); err != nil {
		return err
	}
	if err := host.runPhase(ctx, config, "bootstrap-token", "--skip-token-print"); err != nil {
		return err
	}
	if err := publishEndpoint(ctx, host, admin, config.cluster.ControlPlaneEndpoint); err != nil {
		return err
	}
	var record configMap
	record.Metadata.Annotations = map[string]string{foundedAnnotation: config.digest()}
	return admin.patchConfigMap(ctx, "imgbuild", record)
}

// publishEndpoint corrects cluster-info, where kubeadm puts the server of admin.conf.
func publishEndpoint(ctx context.Context, host machine, admin apiClient, endpoint string) error {
	ca, err := os.ReadFile(host.path(pkiDir, "ca.crt"))
	if err != nil {
		return err
	}
	text, err := clientcmd.Write(api.Config{Clusters: map[string]*api.Cluster{
		"": {Server: "https://" + endpoint, CertificateAuthorityData: ca},
	}})
	if err != nil {
		return err
	}
	return admin.patchConfigMap(ctx, "cluster-info", configMap{Data: map[string]string{"kubeconfig": string(text)}})
}

func (c apiClient) patchConfigMap(ctx context.Context, name string, patch configMap) error {
	body, err := json.Marshal(patch)
	if err != nil {
		return err
	}
	_, err = c.call(ctx, http.MethodPatch, publicConfigMaps+"/"+name, "application/merge-patch+json", body)
	return err
}
