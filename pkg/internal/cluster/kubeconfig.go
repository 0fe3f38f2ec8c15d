package cluster

import (
	"crypto/x509"
	"slices"

	"k8s.io/client-go/tools/clientcmd"
	"k8s.io/client-go/tools/clientcmd/api"
	"k8s.io/client-go/util/cert"

	"imgbuild/internal/joinfile"
	"imgbuild/internal/problem"
	"imgbuild/internal/textfile"
)

// AdminKubeconfig returns the admin's kubeconfig, for the endpoint that the settings name
// now: they may have been edited since Init.
func (c *Cluster) AdminKubeconfig() ([]byte, error) {
	path, err := c.secretPath(adminFile)
	if err != nil {
		return nil, err
	}
	text, err := textfile.Read(path, maxFileSize)
	if err != nil {
		return nil, err
	}
	// The parser's message is dropped, as it may quote the key.
	config, err := clientcmd.Load(text)
	if err != nil || api.MinifyConfig(config) != nil {
		return nil, problem.Problem{File: path, Cause: "it is not a whole kubeconfig", Remedy: restoreRemedy}
	}
	current := config.Contexts[config.CurrentContext]
	server, user := config.Clusters[current.Cluster], config.AuthInfos[current.AuthInfo]
	if server == nil || user == nil {
		return nil, problem.Problem{File: path, Cause: "its context names no cluster or no user", Remedy: restoreRemedy}
	}
	cas, _ := cert.ParseCertsPEM(server.CertificateAuthorityData) // none, if they do not parse
	if !slices.ContainsFunc(cas, func(ca *x509.Certificate) bool { return joinfile.Pin(ca) == joinfile.Pin(c.ca) }) {
		return nil, c.foreignSecret(path)
	}
	server.Server = "https://" + c.NodeConfig().Endpoint
	return writeKubeconfig(c.NodeConfig().Name, server, c.NodeConfig().Name+"-admin", user)
}

func writeKubeconfig(clusterName string, server *api.Cluster, userName string, user *api.AuthInfo) ([]byte, error) {
	context := userName + "@" + clusterName
	return clientcmd.Write(api.Config{
		Clusters:       map[string]*api.Cluster{clusterName: server},
		AuthInfos:      map[string]*api.AuthInfo{userName: user},
		Contexts:       map[string]*api.Context{context: {Cluster: clusterName, AuthInfo: userName}},
		CurrentContext: context,
	})
}
