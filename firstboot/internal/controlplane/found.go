package controlplane

import (
	"context"
	_ "embed"
	"errors"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/client-go/tools/clientcmd"
	clientcmdapi "k8s.io/client-go/tools/clientcmd/api"

	"imgbuild/firstboot/internal/controlplane/kubeadm"
	"imgbuild/firstboot/internal/kubeapi"
	"imgbuild/firstboot/internal/status"
	"imgbuild/internal/api/clusterstate"
)

const (
	public           = clusterstate.PublicNamespace
	publicConfigMaps = "/api/v1/namespaces/" + public + "/configmaps"
	publicSettings   = publicConfigMaps + "/" + clusterstate.PublicName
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

// fillAPI gives the API what joining nodes need, unless it has that from this release already.
func (s *supervisor) fillAPI(ctx context.Context, settings kubeadm.Settings) error {
	founded, err := s.api.Annotation(ctx, publicSettings, foundedAnnotation)
	if founded == settings.ClusterDigest() || err != nil && !apierrors.IsNotFound(err) {
		return err
	}
	s.say(status.Joining, "setting up the cluster for nodes to join")
	if err := s.machine.Upload(ctx, settings); err != nil {
		return err
	}
	// This precedes the rights to join, or an early node would take this for a stock cluster.
	if err := s.createSettings(ctx); err != nil {
		return err
	}
	if err := s.machine.AllowTokens(ctx, settings); err != nil {
		return err
	}
	if err := s.publishEndpoint(ctx); err != nil {
		return err
	}
	record := kubeapi.Metadata{Annotations: map[string]*string{foundedAnnotation: new(settings.ClusterDigest())}}
	return s.api.PatchConfigMap(ctx, public, clusterstate.PublicName, kubeapi.ConfigMapChange{Metadata: record})
}

// createSettings leaves the ConfigMap blank, for the controller to fill in at once. A node that got
// a part of the settings first would start pods without the cluster's MTU and CAs.
func (s *supervisor) createSettings(ctx context.Context) error {
	return errors.Join(
		s.api.CreateIfAbsent(ctx, publicConfigMaps, settingsConfigMap),
		s.api.CreateIfAbsent(ctx, publicRBAC+"/roles", settingsRole),
		s.api.CreateIfAbsent(ctx, publicRBAC+"/rolebindings", settingsRoleBinding))
}

// publishEndpoint corrects cluster-info, where kubeadm puts the server of admin.conf.
func (s *supervisor) publishEndpoint(ctx context.Context) error {
	text, err := clientcmd.Write(clientcmdapi.Config{Clusters: map[string]*clientcmdapi.Cluster{
		"": {Server: "https://" + s.spec.Cluster.Endpoint, CertificateAuthorityData: certificatePEM(s.authority.Certificate())},
	}})
	if err != nil {
		return err
	}
	return s.api.PatchConfigMap(ctx, public, "cluster-info", kubeapi.ConfigMapChange{Data: map[string]string{"kubeconfig": string(text)}})
}
