package client

import (
	"context"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/client-go/tools/clientcmd"
	"k8s.io/client-go/tools/clientcmd/api"
	bootstrapapi "k8s.io/cluster-bootstrap/token/api"

	"imgbuild/internal/api/joinfile"
)

// joinServer returns the server for a node to join. An admin may come through a tunnel or a published port
// on 127.0.0.1. Nodes then get the address that the cluster gives in cluster-info, as with kubeadm, if it gives one.
func (a *API) joinServer(ctx context.Context) *api.Cluster {
	if isRemote(a.server.Server) {
		return a.server
	}
	info, err := a.kube.ConfigMaps(metav1.NamespacePublic).Get(ctx, bootstrapapi.ConfigMapClusterInfo, metav1.GetOptions{})
	if err != nil {
		return a.server
	}
	published, err := clientcmd.Load([]byte(info.Data[bootstrapapi.KubeConfigKey]))
	if err != nil {
		return a.server
	}
	for _, cluster := range published.Clusters {
		if cluster.Server != "" && isRemote(cluster.Server) {
			return &api.Cluster{Server: cluster.Server, CertificateAuthorityData: a.server.CertificateAuthorityData}
		}
	}
	return a.server
}

func isRemote(server string) bool {
	_, err := (&joinfile.Credential{Server: server}).CheckServerIsRemote()
	return err == nil
}
