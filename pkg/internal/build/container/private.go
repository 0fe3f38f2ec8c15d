package container

import (
	"errors"
	"net/http"
	"net/netip"
	"net/url"
	"regexp"
	"strings"
	"sync/atomic"
)

const (
	maxRedirects = 10
	// tokenServerName stands for a token server's private address. It is never looked up.
	tokenServerName = "token-server.invalid"
)

var (
	realm = regexp.MustCompile(`(?i)realm="(https?://[^"]+)"`)
	// cloudServices is the one private range that holds a metadata service. The others are link-local.
	cloudServices = netip.MustParsePrefix("fd00:ec2::/32")
)

// siteServers lets a registry keep its storage and its token server at a private IP address, as those of a site do.
// The library refuses every such address, and has no setting for it. Link-local addresses stay refused.
type siteServers struct {
	next http.RoundTripper
	// registry is the host that the user has named, without a port.
	registry    string
	tokenServer atomic.Pointer[url.URL]
}

// isOnSite holds for a private IP address, and for this machine if the registry is on it too.
func (s *siteServers) isOnSite(host string) bool {
	address, err := netip.ParseAddr(host)
	address = address.Unmap()
	if err == nil && address.IsLoopback() {
		return IsThisMachine(s.registry)
	}
	return address.IsPrivate() && !cloudServices.Contains(address)
}

func (s *siteServers) RoundTrip(request *http.Request) (*http.Response, error) {
	if server := s.tokenServer.Load(); server != nil && request.URL.Host == tokenServerName {
		request = request.Clone(request.Context())
		request.URL.Host, request.Host = server.Host, server.Host
	}
	response, err := s.next.RoundTrip(request)
	if err != nil {
		return nil, err
	}
	s.nameTokenServer(response.Header["Www-Authenticate"])
	// The library follows a redirect on the same host itself, with the credentials.
	if target, err := response.Location(); err != nil || target.Hostname() == request.URL.Hostname() || request.Method != http.MethodGet {
		return response, nil //nolint:nilerr // It is no redirect.
	}
	return s.follow(request, response)
}

// follow goes on for as long as the redirects lead to the site's addresses.
func (s *siteServers) follow(request *http.Request, response *http.Response) (*http.Response, error) {
	for range maxRedirects {
		target, err := response.Location()
		if err != nil || response.StatusCode/100 != 3 || !s.isOnSite(target.Hostname()) {
			return response, nil //nolint:nilerr // It is no redirect.
		}
		_ = response.Body.Close()
		request = request.Clone(request.Context())
		request.URL, request.Host = target, target.Host
		request.Header.Del("Authorization")
		if response, err = s.next.RoundTrip(request); err != nil {
			return nil, err
		}
	}
	_ = response.Body.Close()
	return nil, errors.New("the registry redirects in a circle")
}

func (s *siteServers) nameTokenServer(challenges []string) {
	for i, challenge := range challenges {
		found := realm.FindStringSubmatch(challenge)
		if found == nil {
			continue
		}
		if server, err := url.Parse(found[1]); err == nil && s.isOnSite(server.Hostname()) {
			s.tokenServer.Store(server)
			challenges[i] = strings.Replace(challenge, "://"+server.Host, "://"+tokenServerName, 1)
		}
	}
}
