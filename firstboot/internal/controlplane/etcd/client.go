// Package etcd makes the few requests that the agent has for etcd, and looks after its data
// folder. It uses etcd's JSON gateway: the gRPC client would cost each node many megabytes.
package etcd

import (
	"bytes"
	"context"
	"crypto/tls"
	"crypto/x509"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"net"
	"net/http"
	"net/netip"
	"net/url"
	"strings"
	"time"

	"imgbuild/internal/api/clustertls"
)

const (
	clientPort, peerPort = 2379, 2380
	// requestTimeout is above an election, and bounds a request that waits for a quorum.
	requestTimeout = 8 * time.Second
	maxAnswerSize  = 1 << 20
)

// Local reaches the member on this machine, whichever address it has.
var Local = netip.AddrFrom4([4]byte{127, 0, 0, 1})

// ID names a member or a cluster, in decimal.
type ID string

// Member is one member. Its Name is empty until it has run.
type Member struct {
	ID       ID       `json:"ID"`
	Name     string   `json:"name"`
	PeerURLs []string `json:"peerURLs"`
	Learner  bool     `json:"isLearner"`
}

// Address returns where the member's peers look for it.
func (m Member) Address() netip.Addr {
	for _, text := range m.PeerURLs {
		if parsed, err := url.Parse(text); err == nil {
			address, _ := netip.ParseAddr(parsed.Hostname())
			return address
		}
	}
	return netip.Addr{}
}

// PeerURL is the peer URL of a member at address.
func PeerURL(address netip.Addr) string {
	return "https://" + netip.AddrPortFrom(address, peerPort).String()
}

func clientURL(address netip.Addr) string {
	return "https://" + netip.AddrPortFrom(address, clientPort).String()
}

// Header says who answered.
type Header struct {
	Cluster  ID    `json:"cluster_id"`
	Member   ID    `json:"member_id"`
	Revision int64 `json:"revision,string"`
}

// Membership is a cluster's members.
type Membership struct {
	Header  Header   `json:"header"`
	Members []Member `json:"members"`
}

// Refusal is etcd's own answer, as opposed to a failure to reach it.
type Refusal string

func (r Refusal) Error() string { return string(r) }

// ErrUnhealthy refuses a new member while any voter is down, or was in the last five seconds.
const ErrUnhealthy Refusal = "etcdserver: unhealthy cluster"

const errCompacted Refusal = "etcdserver: mvcc: required revision has been compacted"

// Client calls members by their address.
type Client struct{ http *http.Client }

// NewClient returns a client that shows own, and trusts cas.
func NewClient(own tls.Certificate, cas ...*x509.Certificate) *Client {
	roots := clustertls.Pool(cas...)
	return &Client{&http.Client{Transport: &http.Transport{
		TLSClientConfig:     &tls.Config{MinVersion: tls.VersionTLS12, RootCAs: roots, Certificates: []tls.Certificate{own}},
		TLSHandshakeTimeout: requestTimeout, IdleConnTimeout: time.Minute,
	}}}
}

// Members returns the members that a quorum agrees on now.
func (c *Client) Members(ctx context.Context, at netip.Addr) (list Membership, err error) {
	err = c.call(ctx, at, "cluster/member/list", request{Linearizable: true}, &list)
	return list, err
}

// KnownMembers returns the members that one of them last heard of.
func (c *Client) KnownMembers(ctx context.Context, at netip.Addr) (list Membership, err error) {
	err = c.call(ctx, at, "cluster/member/list", request{}, &list)
	return list, err
}

// Leader returns the member that one of them follows, if any.
func (c *Client) Leader(ctx context.Context, at netip.Addr) (ID, error) {
	var status struct {
		Leader ID `json:"leader"`
	}
	err := c.call(ctx, at, "maintenance/status", request{}, &status)
	return status.Leader, err
}

// Version returns the version of one member's program.
func (c *Client) Version(ctx context.Context, at netip.Addr) (string, error) {
	var status struct {
		Version string `json:"version"`
	}
	err := c.call(ctx, at, "maintenance/status", request{}, &status)
	return status.Version, err
}

// DeleteUnder removes all keys in a folder, whose name ends in a slash, through the local member.
func (c *Client) DeleteUnder(ctx context.Context, folder string) error {
	end := strings.TrimSuffix(folder, "/") + "0" // The byte after a slash.
	return c.call(ctx, Local, "kv/deleterange", request{Key: []byte(folder), RangeEnd: []byte(end)}, &struct{}{})
}

// Through returns a client that makes its connections with dial.
func (c *Client) Through(dial func(ctx context.Context, network, address string) (net.Conn, error)) *Client {
	transport := c.http.Transport.(*http.Transport).Clone()
	transport.DialContext, transport.DisableKeepAlives = dial, true
	return &Client{&http.Client{Transport: transport}}
}

// AddLearner fails while there is another learner, which makes joins go one at a time.
func (c *Client) AddLearner(ctx context.Context, at, learner netip.Addr) (list Membership, err error) {
	err = c.call(ctx, at, "cluster/member/add", request{PeerURLs: []string{PeerURL(learner)}, Learner: true}, &list)
	return list, err
}

// Promote gives a learner a vote. It fails until the learner has caught up.
func (c *Client) Promote(ctx context.Context, at netip.Addr, id ID) error {
	return c.call(ctx, at, "cluster/member/promote", request{ID: id}, &Membership{})
}

// Move tells the cluster a member's new address.
func (c *Client) Move(ctx context.Context, at netip.Addr, id ID, to netip.Addr) error {
	return c.call(ctx, at, "cluster/member/update", request{ID: id, PeerURLs: []string{PeerURL(to)}}, &Membership{})
}

// Remove takes a member out for good.
func (c *Client) Remove(ctx context.Context, at netip.Addr, id ID) error {
	return c.call(ctx, at, "cluster/member/remove", request{ID: id}, &Membership{})
}

// request has the fields of all of this package's requests.
type request struct {
	ID           ID       `json:"ID,omitempty"`
	PeerURLs     []string `json:"peerURLs,omitempty"`
	Learner      bool     `json:"isLearner,omitempty"`
	Linearizable bool     `json:"linearizable,omitempty"`
	Revision     int64    `json:"revision,omitempty,string"`
	Physical     bool     `json:"physical,omitempty"`
	Action       string   `json:"action,omitempty"`
	Member       ID       `json:"memberID,omitempty"`
	Alarm        string   `json:"alarm,omitempty"`
	Key          []byte   `json:"key,omitempty"`
	RangeEnd     []byte   `json:"range_end,omitempty"`
}

func (c *Client) call(ctx context.Context, at netip.Addr, path string, question request, answer any) error {
	return c.callWithin(ctx, requestTimeout, at, path, question, answer)
}

func (c *Client) callWithin(ctx context.Context, timeout time.Duration, at netip.Addr, path string, question request, answer any) error {
	ctx, cancel := context.WithTimeout(ctx, timeout)
	defer cancel()
	body, err := c.post(ctx, at, path, question)
	if err != nil {
		return err
	}
	defer body.Close()
	text, err := io.ReadAll(http.MaxBytesReader(nil, body, maxAnswerSize))
	if err != nil {
		return fmt.Errorf("etcd on %s broke off its answer: %w", at, err)
	}
	return json.Unmarshal(text, answer)
}

func (c *Client) post(ctx context.Context, at netip.Addr, path string, question request) (io.ReadCloser, error) {
	text, err := json.Marshal(question)
	if err != nil {
		return nil, err
	}
	post, err := http.NewRequestWithContext(ctx, http.MethodPost, clientURL(at)+"/v3/"+path, bytes.NewReader(text))
	if err != nil {
		return nil, err
	}
	response, err := c.http.Do(post)
	if err != nil {
		return nil, fmt.Errorf("cannot reach etcd on %s: %w", at, errors.Unwrap(err))
	}
	if response.StatusCode == http.StatusOK {
		return response.Body, nil
	}
	defer response.Body.Close()
	failure := struct {
		Message string `json:"message"`
	}{"etcd answers " + response.Status}
	_ = json.NewDecoder(io.LimitReader(response.Body, maxAnswerSize)).Decode(&failure) // Then the status has to do.
	return nil, Refusal(failure.Message)
}
