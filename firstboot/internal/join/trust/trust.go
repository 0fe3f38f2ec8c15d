// Package trust decides whether a credential leads to a cluster that the node may join.
package trust

import (
	"context"
	"crypto/x509"
	"encoding/pem"
	"errors"
	"slices"
	"strings"

	"k8s.io/cluster-bootstrap/token/jws"

	"imgbuild/firstboot/internal/kubeapi"
	"imgbuild/internal/api/joinfile"
	"imgbuild/internal/text/problem"
)

// The names in signed discovery. Kubernetes' package of them would link all of the core API
// into the agent, which costs megabytes of memory.
const (
	discoveryName   = "cluster-info"
	kubeconfigKey   = "kubeconfig"
	signaturePrefix = "jws-kubeconfig-"
)

// ErrUnknownToken means that the cluster has signed nothing for a token.
var ErrUnknownToken = errors.New("does not know the token")

// Policy is what the node knows of its cluster before it has a credential.
type Policy struct {
	// Endpoint is where a bare token is used.
	Endpoint string
	// Pins, if there are any, name the only CAs that are accepted.
	Pins []string
}

// Resolve returns the way to the credential's cluster, with only those CAs that pass every
// pin. It sends no secret anywhere.
func (p Policy) Resolve(ctx context.Context, credential *joinfile.Credential) (kubeapi.Access, error) {
	access := kubeapi.Access{Server: credential.Server, ServerName: credential.TLSServerName,
		Token: credential.Token, ClientCert: credential.ClientCert, ClientKey: credential.ClientKey}
	var err error
	if credential.Kind == joinfile.Kubeconfig {
		access.CA, err = p.pinned(credential.CAs, nil)
		return access, err
	}
	if credential.Kind == joinfile.BareToken {
		if p.Endpoint == "" || len(p.Pins) == 0 {
			return kubeapi.Access{}, problem.New("a bare token needs an image that was built with --cluster", "give a kubeconfig or the whole join command")
		}
		access.Server = "https://" + p.Endpoint
	}
	if len(p.Pins) == 0 && len(credential.Pins) == 0 {
		return kubeapi.Access{}, problem.New("neither the join command nor the image has a CA pin", "add --discovery-token-ca-cert-hash")
	}
	access.CA, err = p.discover(ctx, access.Server, credential)
	return access, err
}

// Contradicts reports whether the credential is plainly for another cluster.
func (p Policy) Contradicts(credential *joinfile.Credential) bool {
	pins := credential.Summary().CAPins
	return len(pins) > 0 && !slices.ContainsFunc(pins, func(pin string) bool { return passes(p.Pins, pin) })
}

// Pins returns the pins of a PEM bundle.
func Pins(bundle []byte) []string {
	var pins []string
	for block, rest := pem.Decode(bundle); block != nil; block, rest = pem.Decode(rest) {
		if ca, err := x509.ParseCertificate(block.Bytes); err == nil {
			pins = append(pins, joinfile.Pin(ca))
		}
	}
	return pins
}

func passes(pins []string, pin string) bool {
	return len(pins) == 0 || slices.ContainsFunc(pins, func(allowed string) bool { return strings.EqualFold(allowed, pin) })
}

// pinned drops the CAs that are not pinned. kubeadm admits a whole bundle for one match,
// but a CA certificate is public, so anyone could put it beside their own.
func (p Policy) pinned(cas []*x509.Certificate, commandPins []string) ([]byte, error) {
	var bundle []byte
	for _, ca := range cas {
		if pin := joinfile.Pin(ca); passes(p.Pins, pin) && passes(commandPins, pin) {
			bundle = append(bundle, pem.EncodeToMemory(&pem.Block{Type: "CERTIFICATE", Bytes: ca.Raw})...)
		}
	}
	if bundle != nil {
		return bundle, nil
	}
	found := joinfile.Pin(cas[0])
	if !passes(commandPins, found) {
		return nil, problem.Errorf("the server's CA (%.19s...) does not match the pin in the join command", found).
			WithRemedy("check the address, or print the command again")
	}
	return nil, problem.Errorf("it is for another cluster (CA %.19s..., and this node is pinned to %.19s...)", found, p.Pins[0]).
		WithRemedy("use a credential of the pinned cluster, or image the machine anew")
}

// discover is kubeadm's token discovery: it reads cluster-info unverified, checks the
// signature and the pins, and reads it again over a verified connection.
func (p Policy) discover(ctx context.Context, server string, credential *joinfile.Credential) ([]byte, error) {
	unverified, err := kubeapi.NewUnverified(server)
	if err != nil {
		return nil, err
	}
	info, err := clusterInfo(ctx, unverified)
	if err != nil {
		return nil, err
	}
	kubeconfig := info[kubeconfigKey]
	cas, err := joinfile.ClusterCAs([]byte(kubeconfig))
	if err != nil {
		return nil, problem.Errorf("the cluster-info of %s names no single CA", server).WithRemedy("use a kubeconfig")
	}
	bundle, err := p.pinned(cas, credential.Pins)
	if err != nil {
		return nil, err
	}
	id, secret, _ := strings.Cut(credential.DiscoveryToken, ".")
	signature, signed := info[signaturePrefix+id]
	if !signed {
		return nil, problem.Errorf("%s %w %s, which has expired or was made just now", server, ErrUnknownToken, id).
			WithRemedy("if this lasts, make a new token")
	}
	if !jws.DetachedTokenIsValid(signature, kubeconfig, id, secret) {
		return nil, problem.Errorf("the cluster-info of %s is not signed with the token %s", server, id).WithRemedy("copy the token again")
	}
	verified, err := kubeapi.New(kubeapi.Access{Server: server, CA: bundle})
	if err != nil {
		return nil, err
	}
	if info, err = clusterInfo(ctx, verified); err != nil {
		return nil, err
	}
	if info[kubeconfigKey] != kubeconfig {
		return nil, problem.Errorf("the cluster-info of %s changed between two reads", server).
			WithRemedy("if this lasts, check what lies between the node and the server")
	}
	return bundle, nil
}

func clusterInfo(ctx context.Context, client *kubeapi.Client) (map[string]string, error) {
	defer client.Close()
	info, err := client.ConfigMap(ctx, "kube-public", discoveryName)
	if kubeapi.IsMissingOrForbidden(err) || errors.Is(err, kubeapi.ErrRejected) {
		return nil, problem.New("the cluster does not publish cluster-info, which a token needs to find the CA", "if this lasts, use a kubeconfig")
	}
	return info, err
}
