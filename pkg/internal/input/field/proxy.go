package field

import (
	"fmt"
	"net/netip"
	"net/url"
	"regexp"
	"strings"

	"imgbuild/internal/text/problem"
)

var domain = regexp.MustCompile(`^\.?[a-z0-9_-]+(\.[a-z0-9_-]+)*$`)

// ProxyURL returns a URL with no character that an environment file would take for its own. Its error
// does not quote it.
func ProxyURL(text string) (string, error) {
	text = strings.TrimSpace(text)
	if !strings.Contains(text, "://") {
		text = "http://" + text
	}
	text, err := JoinURL(text)
	parsed, _ := url.Parse(text)
	if err == nil {
		_, err = ProxyExemption(parsed.Hostname())
	}
	if err != nil || strings.Trim(parsed.Path, "/") != "" || parsed.RawQuery != "" || parsed.Fragment != "" {
		return "", problem.New("this is not the URL of an HTTP proxy",
			"write it as http://[USER:PASSWORD@]HOST:PORT, with special characters in the password percent-encoded")
	}
	return (&url.URL{Scheme: parsed.Scheme, User: parsed.User, Host: parsed.Host}).String(), nil
}

// ProxyExemption checks one entry of no_proxy.
func ProxyExemption(text string) (string, error) {
	entry := strings.TrimPrefix(strings.ToLower(strings.TrimSpace(text)), "*")
	if prefix, err := netip.ParsePrefix(entry); err == nil {
		return prefix.Masked().String(), nil
	}
	if address, err := netip.ParseAddr(entry); err == nil && address.Zone() == "" || domain.MatchString(entry) {
		return entry, nil
	}
	if strings.Contains(text, "@") {
		text = Mask
	}
	return "", problem.New(fmt.Sprintf("%.100q is not a host, a domain or a range", text),
		`give one in each string, as in ["registry.example", ".corp.example", "192.0.2.0/24"]`)
}
