package preflight

import (
	"context"
	"crypto/tls"
	"crypto/x509"
	"fmt"
	"io"
	"net/http"
	"regexp"
	"time"

	"imgbuild/firstboot/internal/controlplane/kubeadm"
)

const probeTimeout = 30 * time.Second

// webhookFolders have the admission webhooks, which nothing could answer here. One that may not be passed
// over would stop the API server from updating its own roles.
var webhookFolders = []string{"/registry/mutatingwebhookconfigurations/", "/registry/validatingwebhookconfigurations/"}

var failedCheck = regexp.MustCompile(`\[-\]\S+`)

// probe returns what fails until the pod's program works.
func (c Check) probe(pod kubeadm.Pod, network network) func(context.Context) error {
	get := func(url string, config *tls.Config) func(context.Context) error {
		client := &http.Client{Timeout: probeTimeout, Transport: &http.Transport{DialContext: network.dial, TLSClientConfig: config, DisableKeepAlives: true}}
		return func(ctx context.Context) error { return checkOK(ctx, client, url) }
	}
	// The controller manager and the scheduler sign their own certificates, and are sent no secret.
	unverified := &tls.Config{InsecureSkipVerify: true}
	switch pod {
	case kubeadm.Etcd:
		copied := c.Etcd.Through(network.dial)
		return func(ctx context.Context) error {
			for _, folder := range webhookFolders {
				if err := copied.DeleteUnder(ctx, folder); err != nil {
					return err
				}
			}
			return nil
		}
	case kubeadm.APIServer:
		roots := x509.NewCertPool()
		roots.AddCert(c.CA)
		// It is ready only when it has read the cluster's objects.
		return get("https://"+c.Settings.Local.String()+"/readyz", &tls.Config{RootCAs: roots, Certificates: []tls.Certificate{c.Admin}})
	case kubeadm.ControllerManager:
		return get("https://127.0.0.1:10257/healthz", unverified)
	default:
		return get("https://127.0.0.1:10259/healthz", unverified)
	}
}

func checkOK(ctx context.Context, client *http.Client, url string) error {
	request, err := http.NewRequestWithContext(ctx, http.MethodGet, url, nil)
	if err != nil {
		return err
	}
	response, err := client.Do(request)
	if err != nil {
		return err
	}
	defer response.Body.Close()
	if response.StatusCode == http.StatusOK {
		return nil
	}
	body, _ := io.ReadAll(io.LimitReader(response.Body, 64<<10)) // The status has to do without it.
	return fmt.Errorf("it answers %s %s", response.Status, failedCheck.Find(body))
}
