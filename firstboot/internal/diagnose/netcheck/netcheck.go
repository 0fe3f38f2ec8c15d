// Package netcheck walks the way from a node to its API server, and finds the first link of it that is
// broken. It sends no credential.
package netcheck

import (
	"cmp"
	"context"
	"errors"
	"net"
	"net/http"
	"net/netip"
	"net/url"
	"syscall"
	"time"

	"imgbuild/firstboot/internal/kubeapi"
	"imgbuild/internal/api/diagnosis"
	"imgbuild/internal/api/joinfile"
)

// Target is an API server, and what proves it: a CA, or else the pins of one.
type Target struct {
	// Server is a URL. Empty means that the node knows none yet.
	Server, ServerName string
	CA                 []byte
	Pins               []string
}

// Result is what a walk has found.
type Result struct {
	Broken diagnosis.Diagnosis
	// Proven says that the server has the right certificate, dates aside, and has told its time.
	Proven bool
	// Ahead is how far this machine's clock is ahead of the server's.
	Ahead time.Duration
	// Peer is the address that answered. MTU, if set, is a size that gets there where a full one does not.
	Peer netip.Addr
	MTU  int
}

const (
	dialTimeout = 6 * time.Second
	// stallTimeout is many times what a handshake takes an emulated CPU.
	stallTimeout = 5 * time.Second
)

// smallMTUs are the MTUs of common tunnels, IPv6's least, and IPv4's.
var smallMTUs = []int{1400, 1280, 576}

// Walk takes up to a minute where packets vanish.
func Walk(ctx context.Context, target Target) Result {
	server, err := url.Parse(target.Server)
	if err != nil || server.Host == "" {
		return Result{Broken: checkLinks()}
	}
	proxy, _ := kubeapi.Proxy(&http.Request{URL: server}) // One that is malformed fails the request.
	hop := cmp.Or(proxy, server)
	port := cmp.Or(hop.Port(), map[string]string{"http": "80"}[hop.Scheme], "443")
	if own, err := netip.ParseAddr(hop.Hostname()); err != nil || !own.IsLoopback() {
		if broken := checkLinks(); broken.Found() {
			return Result{Broken: broken}
		}
	}
	lookup, cancel := context.WithTimeout(ctx, 2*dialTimeout)
	defer cancel()
	addresses, err := net.DefaultResolver.LookupNetIP(lookup, "ip", hop.Hostname())
	if err != nil || len(addresses) == 0 {
		return broken(diagnosis.DNS, "check that name, and the name servers that DHCP or the image gives", "the name %s does not resolve", hop.Hostname())
	}
	var first Result
	for _, address := range addresses[:min(len(addresses), 4)] {
		result := walkTo(ctx, target, net.JoinHostPort(address.Unmap().String(), port))
		if result.Peer.IsValid() {
			return result
		}
		// An address of a family that this network lacks tells least.
		if !first.Broken.Found() || first.Broken.Code == diagnosis.NoRoute {
			first = result
		}
	}
	return first
}

func broken(code diagnosis.Code, remedy, cause string, args ...any) Result {
	return Result{Broken: diagnosis.New(code, remedy, cause, args...)}
}

func walkTo(ctx context.Context, target Target, address string) (result Result) {
	answer, err := ask(ctx, target, address, 0)
	switch {
	case answer.peer.IsValid():
	case errors.Is(err, syscall.ENETUNREACH):
		return broken(diagnosis.NoRoute, "give this machine a gateway, by DHCP or with its static address", "there is no route to %s", address)
	case errors.Is(err, syscall.ECONNREFUSED) && isThisMachine(target.Server):
		return broken(diagnosis.PortClosed, "in the kubeconfig or join command, write an address at which other machines reach the API server",
			"the server %s is this machine itself, where nothing listens", address)
	case errors.Is(err, syscall.ECONNREFUSED):
		return broken(diagnosis.PortClosed, "wait for the API server to start, and check the port", "%s refuses connections", address)
	default:
		return broken(diagnosis.NoAnswer, "check that the control plane is on, and that no firewall is in between", "%s does not answer", address)
	}
	peer := answer.peer
	defer func() { result.Peer = peer }()
	stalls := func() bool { return answer.peer.IsValid() && !answer.handshakeDone && isTimeout(err) }
	for _, mtu := range smallMTUs {
		if !stalls() {
			break
		}
		if small, _ := ask(ctx, target, address, mtu); !small.handshakeDone {
			continue
		}
		// A server that was only busy, or a packet that was lost, would not stall again.
		answer, err = ask(ctx, target, address, 0)
		if stalls() {
			result = broken(diagnosis.MTU, "let ICMP through, or have DHCP give a smaller MTU",
				"TCP connects to %s but TLS stalls, as the path's MTU is below this link's (%d works)", address, mtu)
			result.MTU = mtu
			return result
		} else if !answer.peer.IsValid() {
			return Result{} // The next walk tells what has changed.
		}
	}
	switch {
	case err != nil && answer.handshakeDone:
		return broken(diagnosis.ControlPlane, "check its load, and that etcd has a quorum", "%s takes connections and answers no request", address)
	case err != nil:
		return broken(diagnosis.TLS, "check that this is the API server's port, and that no firewall ends TLS in between",
			"TCP connects to %s but TLS fails", address)
	}
	return answer.judge(target)
}

// isThisMachine holds for the server in a kubeconfig of kind, k3s or an SSH tunnel.
func isThisMachine(server string) bool {
	port, err := (&joinfile.Credential{Server: server}).CheckServerIsRemote()
	return port != "" && err != nil
}

func isTimeout(err error) bool {
	failure, ok := errors.AsType[net.Error](err)
	return ok && failure.Timeout()
}

// TargetOf returns the server that a client talks to.
func TargetOf(access kubeapi.Access) Target {
	return Target{Server: access.Server, ServerName: access.ServerName, CA: access.CA}
}
