package controlplane

import (
	"context"
	_ "embed"

	"k8s.io/client-go/tools/clientcmd"
	clientcmdapi "k8s.io/client-go/tools/clientcmd/api"

	"imgbuild/firstboot/internal/api"
	"imgbuild/internal/clusterspec"
	"imgbuild/internal/clusterstate"
)

const (
	public           = "kube-public"
	settingsName     = "imgbuild"
	publicConfigMaps = "/api/v1/namespaces/" + public + "/configmaps"
	publicRBAC       = "/apis/rbac.authorization.k8s.io/v1/namespaces/" + public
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

func isFounded(ctx context.Context, client *api.Client, config kubeadmConfig) (bool, error) {
	digest, err := client.ConfigMapAnnotation(ctx, public, settingsName, foundedAnnotation)
	if api.Withheld(err) {
		return false, nil
	}
	return digest == config.digest(), err
}

// found fills the API with what joining nodes need.
func found(ctx context.Context, host machine, config kubeadmConfig, network clusterspec.Network) error {
	// The first phase that uses the API also gives admin.conf its rights.
	if err := host.runPhase(ctx, config, "upload-config", "all"); err != nil {
		return err
	}
	access, err := clientcmd.BuildConfigFromFlags("", host.path(adminKubeconfig))
	if err != nil {
		return err
	}
	admin, err := api.New(api.Access{Server: access.Host, CA: access.CAData, ClientCert: access.CertData, ClientKey: access.KeyData})
	if err != nil {
		return err
	}
	defer admin.Close()

	// This precedes the rights to join, or an early node would take this for a stock cluster.
	for _, object := range []struct {
		collection string
		text       []byte
	}{
		{publicConfigMaps, settingsConfigMap},
		{publicRBAC + "/roles", settingsRole},
		{publicRBAC + "/rolebindings", settingsRoleBinding},
	} {
		if err := admin.CreateIfAbsent(ctx, object.collection, object.text); err != nil {
			return err
		}
	}
	plugin := clusterstate.NetworkBridge
	if network.NoPlugin {
		plugin = clusterstate.NetworkNone
	}
	if err := admin.PatchConfigMap(ctx, public, settingsName, api.ConfigMapChange{Data: map[string]string{clusterstate.NetworkKey: plugin}}); err != nil {
		return err
	}
	if err := host.runPhase(ctx, config, "bootstrap-token", "--skip-token-print"); err != nil {
		return err
	}
	if err := publishEndpoint(ctx, admin, config.cluster.ControlPlaneEndpoint, access.CAData); err != nil {
		return err
	}
	record := api.Metadata{Annotations: map[string]*string{foundedAnnotation: new(config.digest())}}
	return admin.PatchConfigMap(ctx, public, settingsName, api.ConfigMapChange{Metadata: record})
}

// publishEndpoint corrects cluster-info, where kubeadm puts the server of admin.conf.
func publishEndpoint(ctx context.Context, admin *api.Client, endpoint string, ca []byte) error {
	text, err := clientcmd.Write(clientcmdapi.Config{Clusters: map[string]*clientcmdapi.Cluster{
		"": {Server: "https://" + endpoint, CertificateAuthorityData: ca},
	}})
	if err != nil {
		return err
	}
	return admin.PatchConfigMap(ctx, public, "cluster-info", api.ConfigMapChange{Data: map[string]string{"kubeconfig": string(text)}})
}
