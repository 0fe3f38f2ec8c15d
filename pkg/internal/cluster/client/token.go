package client

import (
	"context"
	"errors"
	"fmt"
	"os"
	"os/signal"
	"strings"
	"syscall"
	"time"

	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/client-go/tools/clientcmd"
	"k8s.io/client-go/tools/clientcmd/api"
	bootstrapapi "k8s.io/cluster-bootstrap/token/api"
	bootstraputil "k8s.io/cluster-bootstrap/token/util"

	"imgbuild/internal/api/clusterstate"
	"imgbuild/internal/api/joinfile"
	"imgbuild/internal/text/problem"
)

// nodeGroup is the group whose nodes kubeadm's role bindings admit.
const nodeGroup = "system:bootstrappers:kubeadm:default-node-token"

// Token is a bootstrap token, in the two forms that a node takes. Both are secret.
type Token struct {
	// ID is the public half, which names the token in the API.
	ID     string
	Server string
	// Expires is zero for a token that never does.
	Expires     time.Time
	Kubeconfig  []byte
	JoinCommand string
}

// CreateToken makes a token that lets nodes join for ttl, or for ever if that is zero.
// With a nodeName, it is good for that name alone.
func (a *API) CreateToken(ctx context.Context, ttl time.Duration, nodeName string) (Token, error) {
	text, err := bootstraputil.GenerateBootstrapToken()
	if err != nil {
		return Token{}, err
	}
	id, private, _ := strings.Cut(text, ".")
	server := a.joinServer(ctx)
	token := Token{ID: id, Server: server.Server, JoinCommand: a.joinCommand(server.Server, text)}
	token.Kubeconfig, err = WriteKubeconfig("kubernetes", server, "bootstrap", &api.AuthInfo{Token: text})
	if err != nil {
		return Token{}, err
	}

	data := map[string]string{
		bootstrapapi.BootstrapTokenIDKey:               id,
		bootstrapapi.BootstrapTokenSecretKey:           private,
		bootstrapapi.BootstrapTokenDescriptionKey:      "Made by imgbuild cluster token.",
		bootstrapapi.BootstrapTokenExtraGroupsKey:      nodeGroup,
		bootstrapapi.BootstrapTokenUsageAuthentication: "true",
		bootstrapapi.BootstrapTokenUsageSigningKey:     "true",
	}
	if ttl > 0 {
		token.Expires = time.Now().Add(ttl).UTC().Truncate(time.Second)
		token.Kubeconfig = append(token.Kubeconfig, joinfile.ExpiryNote(token.Expires)...)
		data[bootstrapapi.BootstrapTokenExpirationKey] = token.Expires.Format(time.RFC3339)
	}
	meta := metav1.ObjectMeta{Name: bootstraputil.BootstrapTokenSecretName(id)}
	if nodeName != "" {
		meta.Annotations = map[string]string{clusterstate.TokenNameAnnotation: nodeName}
	}
	secret := &corev1.Secret{ObjectMeta: meta, Type: bootstrapapi.SecretTypeBootstrapToken, StringData: data}
	if _, err := a.kube.Secrets(metav1.NamespaceSystem).Create(ctx, secret, metav1.CreateOptions{}); err != nil {
		return Token{}, a.Explain(err)
	}
	return token, nil
}

// DeleteToken ends a token. It also works after an interrupt, which may be why the token is not wanted.
func (a *API) DeleteToken(ctx context.Context, id string) error {
	name := bootstraputil.BootstrapTokenSecretName(id)
	err := a.kube.Secrets(metav1.NamespaceSystem).Delete(context.WithoutCancel(ctx), name, metav1.DeleteOptions{})
	if err != nil && !apierrors.IsNotFound(err) {
		return problem.Errorf("the token %s still admits nodes (%w)", id, a.Explain(err)).
			WithRemedy("end it with 'kubectl -n kube-system delete secret %s'", name)
	}
	return nil
}

// CAPins identify the cluster.
func (a *API) CAPins() []string {
	var pins []string
	for _, ca := range a.cas {
		pins = append(pins, joinfile.Pin(ca))
	}
	return pins
}

func (a *API) joinCommand(server, token string) string {
	command := fmt.Sprintf("kubeadm join %s --token %s", strings.TrimPrefix(server, "https://"), token)
	for _, pin := range a.CAPins() {
		command += " --discovery-token-ca-cert-hash " + pin
	}
	return command
}

// WriteKubeconfig returns a kubeconfig with one cluster, one user and one context.
func WriteKubeconfig(clusterName string, server *api.Cluster, userName string, user *api.AuthInfo) ([]byte, error) {
	context := userName + "@" + clusterName
	return clientcmd.Write(api.Config{
		Clusters:       map[string]*api.Cluster{clusterName: server},
		AuthInfos:      map[string]*api.AuthInfo{userName: user},
		Contexts:       map[string]*api.Context{context: {Cluster: clusterName, AuthInfo: userName}},
		CurrentContext: context,
	})
}

// IssueToken makes a token, and deletes it again if it cannot be delivered. Nobody would know of it,
// and a part of it may have been written.
func (a *API) IssueToken(ctx context.Context, ttl time.Duration, name string, deliver func(Token) error) (Token, error) {
	// Otherwise a closed pipe would end the process before it has deleted the token.
	closedPipe := make(chan os.Signal, 1)
	signal.Notify(closedPipe, syscall.SIGPIPE)
	defer signal.Stop(closedPipe)

	token, err := a.CreateToken(ctx, ttl, name)
	if err != nil {
		return token, err
	}
	if err := deliver(token); err != nil {
		return Token{}, errors.Join(err, a.DeleteToken(ctx, token.ID))
	}
	return token, nil
}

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
