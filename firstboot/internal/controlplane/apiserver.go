package controlplane

import (
	"context"
	"crypto/tls"
	"crypto/x509"
	"encoding/pem"
	"errors"
	"fmt"
	"io"
	"net/http"
	"net/netip"
	"os"
	"time"

	"k8s.io/client-go/util/keyutil"

	"imgbuild/firstboot/internal/kubeapi"
	"imgbuild/firstboot/internal/kubelet"
	"imgbuild/internal/api/clustertls"
)

const (
	// userName is the agent's in audit logs.
	userName     = "imgbuild-firstboot"
	probeTimeout = 5 * time.Second
)

// errNoProbes means that the kubelet's probes, which are anonymous too, can never succeed.
var errNoProbes = errors.New("the API server refuses the kubelet's anonymous health checks")

// CheckAPI fails unless the API server at server has started and reaches a quorum of etcd.
func CheckAPI(ctx context.Context, server netip.AddrPort) error {
	ca, err := os.ReadFile(kubelet.CAPath)
	if err != nil {
		return err
	}
	checker := newAPIChecker(ca)
	defer checker.CloseIdleConnections()
	return checker.check(ctx, server)
}

// apiChecker keeps its connection, since a handshake costs a slow machine more than the check.
type apiChecker struct{ *http.Client }

func newAPIChecker(ca []byte) apiChecker {
	roots := x509.NewCertPool()
	roots.AppendCertsFromPEM(ca)
	return apiChecker{&http.Client{Transport: &http.Transport{TLSClientConfig: &tls.Config{RootCAs: roots}, IdleConnTimeout: time.Minute}}}
}

func (c apiChecker) check(ctx context.Context, server netip.AddrPort) error {
	return probe(ctx, c.Client, "https://"+server.String()+"/readyz")
}

// checkControllerManager cannot verify the server, whose certificate is its own. It is on
// this machine's loopback, and is sent nothing.
func checkControllerManager(ctx context.Context) error {
	client := &http.Client{Transport: &http.Transport{TLSClientConfig: &tls.Config{InsecureSkipVerify: true}, DisableKeepAlives: true}}
	return probe(ctx, client, "https://127.0.0.1:10257/healthz")
}

func probe(ctx context.Context, client *http.Client, url string) error {
	ctx, cancel := context.WithTimeout(ctx, probeTimeout)
	defer cancel()
	request, err := http.NewRequestWithContext(ctx, http.MethodGet, url, nil)
	if err != nil {
		return err
	}
	response, err := client.Do(request)
	if err != nil {
		return fmt.Errorf("%s: %w", url, errors.Unwrap(err))
	}
	defer response.Body.Close()
	_, _ = io.Copy(io.Discard, response.Body) // Only then is the connection kept.
	switch response.StatusCode {
	case http.StatusOK:
		return nil
	case http.StatusUnauthorized:
		return errNoProbes
	}
	return fmt.Errorf("%s answers %s", url, response.Status)
}

// connect returns a client in a group, with a key that is only in memory.
func connect(authority *clustertls.Authority, group string, server netip.AddrPort) (*kubeapi.Client, error) {
	pair, err := authority.Issue(userName, group)
	if err != nil {
		return nil, err
	}
	key, err := keyutil.MarshalPrivateKeyToPEM(pair.PrivateKey)
	if err != nil {
		return nil, err
	}
	return kubeapi.New(kubeapi.Access{Server: "https://" + server.String(), CA: certificatePEM(authority.Certificate()),
		ClientCert: certificatePEM(pair.Leaf), ClientKey: key})
}

func certificatePEM(certificate *x509.Certificate) []byte {
	return pem.EncodeToMemory(&pem.Block{Type: "CERTIFICATE", Bytes: certificate.Raw})
}
