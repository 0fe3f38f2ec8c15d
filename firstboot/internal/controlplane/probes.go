package controlplane

import (
	"context"
	"crypto/tls"
	"crypto/x509"
	"errors"
	"fmt"
	"io"
	"net/http"
	"net/netip"
	"os"
	"time"

	apierrors "k8s.io/apimachinery/pkg/api/errors"

	"imgbuild/firstboot/internal/kubelet"
	"imgbuild/internal/api/clustertls"
)

const (
	// userName is the agent's name in audit logs.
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
	client := newAPIProbeClient(ca)
	defer client.CloseIdleConnections()
	return httpProbes{client: client}.apiServer(ctx, server)
}

type httpProbes struct {
	// client keeps its connection, since a handshake costs a slow machine more than the check.
	client    *http.Client
	authority *clustertls.Authority
}

func newAPIProbeClient(ca []byte) *http.Client {
	roots := x509.NewCertPool()
	roots.AppendCertsFromPEM(ca)
	return &http.Client{Transport: &http.Transport{TLSClientConfig: &tls.Config{RootCAs: roots}, IdleConnTimeout: time.Minute}}
}

func (p httpProbes) apiServer(ctx context.Context, server netip.AddrPort) error {
	return probe(ctx, p.client, "https://"+server.String()+"/readyz")
}

// adminAccess fails unless an admin can do what 'imgbuild cluster apply' does.
func (p httpProbes) adminAccess(ctx context.Context, server netip.AddrPort) error {
	admin, err := connect(p.authority, clustertls.Admins, server)
	if err != nil {
		return err
	}
	defer admin.Close()
	if err := admin.Get(ctx, specSecret, &struct{}{}); err != nil && !apierrors.IsNotFound(err) {
		return err
	}
	return admin.CheckMayWriteSecrets(ctx)
}

// controllerManager cannot verify the server, whose certificate is its own. It is on
// this machine's loopback, and is sent nothing.
func (httpProbes) controllerManager(ctx context.Context) error {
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
