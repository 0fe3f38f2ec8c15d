package controlplane

import (
	"bytes"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"net/http"
	"time"

	"k8s.io/client-go/rest"
	"k8s.io/client-go/tools/clientcmd"

	"imgbuild/firstboot/internal/kubelet"
)

const (
	// apiStartTimeout suits an emulated machine that shares its cores.
	apiStartTimeout = 15 * time.Minute
	requestTimeout  = time.Minute
	maxResponseSize = 4 << 20
)

// apiClient makes the few plain requests that founding needs.
type apiClient struct {
	server string
	http   *http.Client
}

// statusError is a request that the API server refused.
type statusError struct {
	request string
	code    int
	Message string `json:"message"`
}

func (e statusError) Error() string {
	return fmt.Sprintf("the API server answered %s with status %d %s", e.request, e.code, e.Message)
}

func hasStatus(err error, code int) bool {
	var status statusError
	return errors.As(err, &status) && status.code == code
}

func newAPIClient(kubeconfig string) (apiClient, error) {
	config, err := clientcmd.BuildConfigFromFlags("", kubeconfig)
	if err != nil {
		return apiClient{}, err
	}
	secure, err := rest.TLSConfigFor(config)
	if err != nil {
		return apiClient{}, err
	}
	// No proxy: the server is this machine. No idle connections: they would outlive Ensure.
	transport := &http.Transport{TLSClientConfig: secure, DisableKeepAlives: true}
	return apiClient{config.Host, &http.Client{Transport: transport, Timeout: requestTimeout}}, nil
}

func (c apiClient) call(ctx context.Context, method, path, contentType string, body []byte) ([]byte, error) {
	request, err := http.NewRequestWithContext(ctx, method, c.server+path, bytes.NewReader(body))
	if err != nil {
		return nil, err
	}
	if contentType != "" {
		request.Header.Set("Content-Type", contentType)
	}
	response, err := c.http.Do(request)
	if err != nil {
		return nil, err
	}
	defer response.Body.Close()
	answer, err := io.ReadAll(io.LimitReader(response.Body, maxResponseSize))
	if err == nil && response.StatusCode >= http.StatusMultipleChoices {
		status := statusError{request: method + " " + path, code: response.StatusCode}
		_ = json.Unmarshal(answer, &status) // health checks answer in plain text
		return nil, status
	}
	return answer, err
}

// waitForAPI returns a client with the kubelet's credential, the one that is renewed.
func waitForAPI(ctx context.Context, host machine) (apiClient, error) {
	client, err := newAPIClient(host.path(kubelet.KubeconfigPath))
	if err != nil {
		return apiClient{}, err
	}
	err = retry(ctx, apiStartTimeout, func() error {
		_, err := client.call(ctx, http.MethodGet, "/readyz", "", nil)
		return err
	})
	if err != nil {
		return apiClient{}, fmt.Errorf("the API server did not start (%w): see 'journalctl -u kubelet' and /var/log/pods", err)
	}
	return client, nil
}

// retry calls try twice a second until it succeeds or patience runs out.
func retry(ctx context.Context, patience time.Duration, try func() error) error {
	for start := time.Now(); ; {
		err := try()
		if err == nil || time.Since(start) >= patience {
			return err
		}
		select {
		case <-ctx.Done():
			return ctx.Err()
		case <-time.After(500 * time.Millisecond):
		}
	}
}
