package memberapi

import (
	"bytes"
	"context"
	"crypto/tls"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"net"
	"net/http"
	"strings"
	"time"

	"imgbuild/internal/api/clusterspec"
	"imgbuild/internal/api/clusterstate"
	"imgbuild/internal/api/clustertls"
	"imgbuild/internal/sys/dial"
)

const (
	connectTimeout = 3 * time.Second
	maxAnswerSize  = 4 << 20
)

// Client calls control planes by host name or address. The caller's context bounds each call.
type Client struct{ http *http.Client }

// NewClient returns a client that shows own, and trusts the CAs with these pins.
func NewClient(own tls.Certificate, pins []string) *Client {
	config := clustertls.ClientConfig(pins)
	config.Certificates = []tls.Certificate{own}
	return &Client{&http.Client{Transport: &http.Transport{
		DialContext:     dial.Within(connectTimeout),
		TLSClientConfig: config, TLSHandshakeTimeout: 3 * connectTimeout, DisableKeepAlives: true,
	}}}
}

// Refusal is a control plane's own sentence, as opposed to a failure to reach it.
type Refusal string

func (r Refusal) Error() string { return string(r) }

// Status calls RouteStatus.
func (c *Client) Status(ctx context.Context, host string) (status Status, err error) {
	body, err := c.read(ctx, host, RouteStatus, nil)
	if err == nil {
		err = json.Unmarshal(body, &status)
	}
	return status, err
}

// Spec calls RouteSpec.
func (c *Client) Spec(ctx context.Context, host string) (clusterspec.Spec, error) {
	body, err := c.read(ctx, host, RouteSpec, nil)
	if err != nil {
		return clusterspec.Spec{}, err
	}
	return clusterspec.Decode(body)
}

// Revocations calls RouteRevocations.
func (c *Client) Revocations(ctx context.Context, host string) (clusterstate.Revocations, error) {
	body, err := c.read(ctx, host, RouteRevocations, nil)
	if err != nil {
		return clusterstate.Revocations{}, err
	}
	return clusterstate.Decode[clusterstate.Revocations](string(body))
}

// Found calls RouteFound.
func (c *Client) Found(ctx context.Context, host string) error {
	return order(ctx, c, host, RouteFound, struct{}{})
}

// RemoveMember calls RouteRemoveMember.
func (c *Client) RemoveMember(ctx context.Context, host string, removal Removal) error {
	return order(ctx, c, host, RouteRemoveMember, removal)
}

// Snapshot calls RouteSnapshot.
func (c *Client) Snapshot(ctx context.Context, host string) (io.ReadCloser, error) {
	return c.call(ctx, host, RouteSnapshot, nil)
}

// StageSnapshot calls RouteStageSnapshot.
func (c *Client) StageSnapshot(ctx context.Context, host string, snapshot io.Reader) error {
	_, err := c.read(ctx, host, RouteStageSnapshot, snapshot)
	return err
}

// Stop calls RouteStop.
func (c *Client) Stop(ctx context.Context, host string) error {
	return order(ctx, c, host, RouteStop, struct{}{})
}

// Restore calls RouteRestore.
func (c *Client) Restore(ctx context.Context, host string, restore Restore) error {
	return order(ctx, c, host, RouteRestore, restore)
}

func order[T any](ctx context.Context, c *Client, host, route string, value T) error {
	body, err := json.Marshal(value)
	if err == nil {
		_, err = c.read(ctx, host, route, bytes.NewReader(body))
	}
	return err
}

func (c *Client) read(ctx context.Context, host, route string, body io.Reader) ([]byte, error) {
	answer, err := c.call(ctx, host, route, body)
	if err != nil {
		return nil, err
	}
	defer answer.Close()
	return io.ReadAll(http.MaxBytesReader(nil, answer, maxAnswerSize))
}

func (c *Client) call(ctx context.Context, host, route string, body io.Reader) (io.ReadCloser, error) {
	method, path, _ := strings.Cut(route, " ")
	address := net.JoinHostPort(host, Port)
	request, err := http.NewRequestWithContext(ctx, method, "https://"+address+path, body)
	if err != nil {
		return nil, err
	}
	response, err := c.http.Do(request)
	if err != nil {
		return nil, fmt.Errorf("cannot reach %s: %w", address, errors.Unwrap(err))
	}
	if response.StatusCode < http.StatusMultipleChoices {
		return response.Body, nil
	}
	defer response.Body.Close()
	sentence, _ := io.ReadAll(io.LimitReader(response.Body, 4<<10))
	return nil, Refusal(strings.TrimSpace(string(sentence)))
}

// AddRevocations calls RouteAddRevocations.
func (c *Client) AddRevocations(ctx context.Context, host string, ledger clusterstate.Revocations) error {
	return order(ctx, c, host, RouteAddRevocations, ledger)
}

// SendFirstSpec calls RouteFirstSpec.
func (c *Client) SendFirstSpec(ctx context.Context, host string, spec clusterspec.Spec) error {
	encoded, err := spec.Encode()
	if err != nil {
		return err
	}
	return order(ctx, c, host, RouteFirstSpec, encoded)
}
