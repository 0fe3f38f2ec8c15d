//go:build integration

// Package kube is a test's view of a cluster on a test LAN.
package kube

import (
	"bytes"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"net/http"
	"os"
	"path/filepath"
	"testing"
	"time"

	"k8s.io/client-go/rest"
	"k8s.io/client-go/tools/clientcmd"

	"imgbuild/ci/internal/need"
	"imgbuild/ci/internal/testnet"
	"imgbuild/internal/testutil/testneed"
)

// ErrNotFound is the API's 404.
var ErrNotFound = errors.New("not found")

// Client is a cluster admin.
type Client struct {
	// Timeout bounds each wait. Raise it for emulated machines.
	Timeout time.Duration
	// Kubeconfig is the path of the admin's kubeconfig.
	Kubeconfig string

	lan    *testnet.Net
	server string
	http   *http.Client
}

// Open returns the admin of a directory from "imgbuild cluster init".
func Open(t testing.TB, lan *testnet.Net, clusterDir string) *Client {
	t.Helper()
	return New(t, lan, []byte(need.Run(t, "cluster", "kubeconfig", "--cluster", clusterDir)))
}

// New returns a client for the text of a kubeconfig.
func New(t testing.TB, lan *testnet.Net, kubeconfig []byte) *Client {
	t.Helper()
	config, err := clientcmd.RESTConfigFromKubeConfig(kubeconfig)
	testneed.Must(t, err)
	config.Dial = lan.DialContext
	config.Proxy = http.ProxyURL(nil)
	config.Timeout = 10 * time.Second
	config.NextProtos = []string{"http/1.1"} // HTTP/2 would cling to a machine that lost its power
	client, err := rest.HTTPClientFor(config)
	testneed.Must(t, err)
	path := filepath.Join(t.TempDir(), "admin.kubeconfig")
	testneed.Must(t, os.WriteFile(path, kubeconfig, 0o600))
	imgbuild := need.Imgbuild(t)
	t.Cleanup(func() {
		if t.Failed() { // The test's context has ended.
			said, _ := lan.Command(context.Background(), imgbuild, "nodes", "gather", "--no-ssh",
				"--kubeconfig", path, "-o", need.Evidence(t, "cluster.tar.gz")).CombinedOutput()
			t.Logf("%.500s", said)
		}
	})
	return &Client{Timeout: 3 * time.Minute, Kubeconfig: path, lan: lan, server: config.Host, http: client}
}

// Token returns what "imgbuild cluster token" prints: without flags, a bootstrap kubeconfig.
func (c *Client) Token(t testing.TB, flags ...string) []byte {
	t.Helper()
	args := append([]string{"cluster", "token", "--kubeconfig", c.Kubeconfig}, flags...)
	return []byte(need.Output(t, c.lan.Command(t.Context(), need.Imgbuild(t), args...)))
}

// Get decodes the object at an API path into result.
func (c *Client) Get(path string, result any) error {
	body, err := c.call(http.MethodGet, path, "", nil)
	if err != nil {
		return err
	}
	return json.Unmarshal(body, result)
}

// Create adds an object to the collection at path.
func (c *Client) Create(path string, object any) error {
	body, err := json.Marshal(object)
	if err == nil {
		_, err = c.call(http.MethodPost, path, "application/json", body)
	}
	return err
}

// Patch applies a JSON merge patch.
func (c *Client) Patch(path, patch string) error {
	_, err := c.call(http.MethodPatch, path, "application/merge-patch+json", []byte(patch))
	return err
}

// Delete removes the object at path.
func (c *Client) Delete(path string) error {
	_, err := c.call(http.MethodDelete, path, "", nil)
	return err
}

func (c *Client) call(method, path, contentType string, body []byte) ([]byte, error) {
	request, err := http.NewRequestWithContext(context.Background(), method, c.server+path, bytes.NewReader(body))
	if err != nil {
		return nil, err
	}
	request.Header.Set("Content-Type", contentType)
	response, err := c.http.Do(request)
	if err != nil {
		return nil, err
	}
	defer response.Body.Close()
	answer, err := io.ReadAll(response.Body)
	switch {
	case response.StatusCode == http.StatusNotFound:
		return nil, fmt.Errorf("%s: %w", path, ErrNotFound)
	case response.StatusCode >= http.StatusMultipleChoices:
		return nil, fmt.Errorf("%s %s: %s: %s", method, path, response.Status, answer)
	}
	return answer, err
}
