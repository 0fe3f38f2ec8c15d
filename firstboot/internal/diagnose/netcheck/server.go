package netcheck

import (
	"cmp"
	"context"
	"crypto/tls"
	"crypto/x509"
	"encoding/json"
	"io"
	"net"
	"net/http"
	"net/http/httptrace"
	"net/netip"
	"slices"
	"strings"
	"sync/atomic"
	"syscall"
	"time"

	"golang.org/x/sys/unix"
	"k8s.io/client-go/util/cert"

	"imgbuild/firstboot/internal/host/clock"
	"imgbuild/firstboot/internal/kubeapi"
	"imgbuild/internal/api/diagnosis"
	"imgbuild/internal/api/joinfile"
)

// answer is all from one connection, so the certificate vouches for the time.
type answer struct {
	// peer is set once TCP has connected.
	peer netip.Addr
	// handshakeDone is set once TLS has.
	handshakeDone bool
	host          string
	chain         []*x509.Certificate
	// published are the CAs in cluster-info. The server does not present its own.
	published []*x509.Certificate
	date      time.Time
}

// ask makes one anonymous request, in packets of that size unless it is 0.
func ask(ctx context.Context, target Target, address string, mtu int) (a answer, err error) {
	const headers = 60 // IPv6 and TCP
	dialer := net.Dialer{Timeout: dialTimeout, Control: func(_, _ string, raw syscall.RawConn) error {
		return raw.Control(func(fd uintptr) {
			_ = unix.SetsockoptInt(int(fd), unix.IPPROTO_TCP, unix.TCP_MAXSEG, max(mtu-headers, 0)) // It refuses only absurd sizes.
		})
	}}
	var connected, handshakeDone atomic.Bool
	transport := &http.Transport{
		Proxy: kubeapi.Proxy, DisableKeepAlives: true, TLSHandshakeTimeout: stallTimeout, ResponseHeaderTimeout: 4 * stallTimeout, MaxResponseHeaderBytes: 64 << 10,
		// judge verifies it, since TLS would refuse over the dates.
		TLSClientConfig: &tls.Config{InsecureSkipVerify: true, ServerName: target.ServerName},
		DialContext: func(ctx context.Context, network, _ string) (net.Conn, error) {
			conn, err := dialer.DialContext(ctx, network, address)
			connected.Store(err == nil)
			return conn, err
		},
	}
	ctx, cancel := context.WithTimeout(ctx, dialTimeout+6*stallTimeout)
	defer cancel()
	ctx = httptrace.WithClientTrace(ctx, &httptrace.ClientTrace{TLSHandshakeDone: func(_ tls.ConnectionState, err error) { handshakeDone.Store(err == nil) }})
	request, err := http.NewRequestWithContext(ctx, http.MethodGet, target.Server+"/api/v1/namespaces/kube-public/configmaps/cluster-info", nil)
	if err != nil {
		return a, err
	}
	response, err := transport.RoundTrip(request)
	a.handshakeDone = handshakeDone.Load()
	if connected.Load() {
		a.peer = netip.MustParseAddrPort(address).Addr()
	}
	if err != nil {
		return a, err
	}
	defer response.Body.Close()
	if response.TLS == nil {
		return a, http.ErrSchemeMismatch
	}
	a.host, a.chain = cmp.Or(target.ServerName, request.URL.Hostname()), response.TLS.PeerCertificates
	a.date, _ = http.ParseTime(response.Header.Get("Date")) // A refusal has one too.
	var info struct {
		Data struct{ Kubeconfig string }
	}
	if len(target.CA) == 0 && json.NewDecoder(io.LimitReader(response.Body, 4<<20)).Decode(&info) == nil {
		a.published, _ = joinfile.ClusterCAs([]byte(info.Data.Kubeconfig))
	}
	return a, nil
}

// judge holds the server to the CA before it believes its time.
func (a answer) judge(target Target) Result {
	if len(target.CA) == 0 && len(a.published) == 0 {
		return Result{} // It is still starting, or publishes no CA. The credential's own error tells.
	}
	// After a rotation, a former CA is only in the chain.
	roots, leaf := target.roots(slices.Concat(a.published, a.chain[1:])), a.chain[0]
	if !a.isSignedBy(roots) {
		return broken(diagnosis.WrongCA, "check that the address and the CA or pin belong together", "the certificate of %s is not from this node's CA", a.host)
	}
	// The same CA signs every kubelet's serving certificate.
	if leaf.VerifyHostname(a.host) != nil {
		return broken(diagnosis.ServerCertificate, "use a name or an address that it lists, or add this one to it",
			"the API server's certificate is not for %s", a.host)
	}
	if a.date.IsZero() {
		return Result{}
	}
	result := Result{Proven: true, Ahead: time.Since(a.date)}
	validAt := func(moment time.Time) bool { return !moment.Before(leaf.NotBefore) && !moment.After(leaf.NotAfter) }
	switch {
	case !validAt(a.date):
		// Its clock may be what is wrong, so it is not followed.
		return broken(diagnosis.ServerCertificate, "renew it, or correct the control plane's clock",
			"the API server's certificate is valid from %s to %s, and its clock says %s", day(leaf.NotBefore), day(leaf.NotAfter), day(a.date))
	case !validAt(time.Now()):
		result.Broken = Skew(result.Ahead)
	}
	return result
}

// Skew is the diagnosis of a clock that is ahead of the control plane's by that much.
func Skew(ahead time.Duration) diagnosis.Diagnosis {
	return diagnosis.New(diagnosis.Clock, "unless that repairs itself, give both an NTP server", "the clock is %s the control plane", clock.Describe(ahead))
}

func day(moment time.Time) string { return moment.UTC().Format("2 January 2006") }

func (t Target) roots(published []*x509.Certificate) []*x509.Certificate {
	if len(t.CA) > 0 {
		roots, _ := cert.ParseCertsPEM(t.CA) // A damaged one signs nothing.
		return roots
	}
	return slices.DeleteFunc(published, func(ca *x509.Certificate) bool {
		return !slices.ContainsFunc(t.Pins, func(pin string) bool { return strings.EqualFold(pin, joinfile.Pin(ca)) })
	})
}

// isSignedBy verifies the chain at the first moment when all of it was valid.
func (a answer) isSignedBy(roots []*x509.Certificate) bool {
	return slices.ContainsFunc(roots, func(root *x509.Certificate) bool {
		options := x509.VerifyOptions{Roots: x509.NewCertPool(), Intermediates: x509.NewCertPool(), CurrentTime: root.NotBefore}
		options.Roots.AddCert(root)
		for _, link := range a.chain {
			options.Intermediates.AddCert(link)
			if link.NotBefore.After(options.CurrentTime) {
				options.CurrentTime = link.NotBefore
			}
		}
		_, err := a.chain[0].Verify(options)
		return err == nil
	})
}
