package controlplane

import (
	"context"
	_ "embed"
	"encoding/json"
	"errors"
	"slices"
	"strings"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/client-go/tools/clientcmd"
	clientcmdapi "k8s.io/client-go/tools/clientcmd/api"

	"imgbuild/firstboot/internal/controlplane/kubeadm"
	"imgbuild/firstboot/internal/kubeapi"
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
func (p *pods) fillAPI(ctx context.Context, settings kubeadm.Settings) error {
	founded, err := p.api.Annotation(ctx, publicSettings, foundedAnnotation)
	if founded == settings.ClusterDigest() || err != nil && !apierrors.IsNotFound(err) {
		return err
	}
	p.say("setting up the cluster for nodes to join")
	if err := p.machine.Upload(ctx, settings); err != nil {
		return err
	}
	// This precedes the rights to join, or an early node would take this for a stock cluster.
	if err := p.createSettings(ctx); err != nil {
		return err
	}
	if err := p.machine.AllowTokens(ctx, settings); err != nil {
		return err
	}
	if err := p.publishEndpoint(ctx); err != nil {
		return err
	}
	record := kubeapi.Metadata{Annotations: map[string]*string{foundedAnnotation: new(settings.ClusterDigest())}}
	return p.api.PatchConfigMap(ctx, public, clusterstate.PublicName, kubeapi.ConfigMapChange{Metadata: record})
}

// createSettings leaves the ConfigMap blank, for the controller to fill in at once. A node that got
// a part of the settings first would start pods without the cluster's MTU and CAs.
func (p *pods) createSettings(ctx context.Context) error {
	return errors.Join(
		p.api.CreateIfAbsent(ctx, publicConfigMaps, settingsConfigMap),
		p.api.CreateIfAbsent(ctx, publicRBAC+"/roles", settingsRole),
		p.api.CreateIfAbsent(ctx, publicRBAC+"/rolebindings", settingsRoleBinding))
}

// publishEndpoint corrects cluster-info, where kubeadm puts the server of admin.conf.
func (p *pods) publishEndpoint(ctx context.Context) error {
	text, err := clientcmd.Write(clientcmdapi.Config{Clusters: map[string]*clientcmdapi.Cluster{
		"": {Server: "https://" + p.spec.Cluster.Endpoint, CertificateAuthorityData: p.ca},
	}})
	if err != nil {
		return err
	}
	return p.api.PatchConfigMap(ctx, public, "cluster-info", kubeapi.ConfigMapChange{Data: map[string]string{"kubeconfig": string(text)}})
}

// readFoundings returns the foundings whose nodes the cluster takes. It first adds those in
// replaced: an operator who has restored over a founding wants its nodes to follow.
func readFoundings(ctx context.Context, client apiClient, replaced []string) ([]string, error) {
	var kubeSystem metav1.PartialObjectMetadata
	if err := client.Get(ctx, clusterstate.FoundingPath, &kubeSystem); err != nil {
		return nil, err
	}
	stored := clusterstate.Foundings(kubeSystem.ObjectMeta)
	all := union(stored, replaced)
	if len(all) == len(stored) {
		return all, nil
	}
	var change metav1.PartialObjectMetadata
	change.Annotations = map[string]string{clusterstate.ReplacedAnnotation: strings.Join(all[1:], ",")}
	patch, err := json.Marshal(change)
	if err != nil {
		return nil, err
	}
	return all, client.Patch(ctx, clusterstate.FoundingPath, patch)
}

// union returns first, and then what only second has.
func union(first, second []string) []string {
	all := slices.Clone(first)
	for _, item := range second {
		if !slices.Contains(all, item) {
			all = append(all, item)
		}
	}
	return all
}
