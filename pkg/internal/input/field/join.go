package field

import (
	"net/url"
	"regexp"
	"strconv"
	"strings"

	"imgbuild/internal/text/problem"
)

// Mask stands in for a secret.
const Mask = "***"

// JoinURL checks the address of a bootstrap kubeconfig. Its errors never repeat the
// address, which may hold a secret.
func JoinURL(text string) (string, error) {
	const remedy = "write it as https://HOST[:PORT]/PATH, with spaces and other special characters percent-encoded"
	text = strings.TrimSpace(text)
	parsed, err := url.Parse(text)
	if err != nil || strings.Contains(text, " ") || parsed.Hostname() == "" || (parsed.Scheme != "https" && parsed.Scheme != "http") {
		return "", problem.New("this is not an HTTP or HTTPS URL", remedy)
	}
	if port := parsed.Port(); port != "" {
		if number, err := strconv.ParseUint(port, 10, 16); err != nil || number == 0 {
			return "", problem.New("the URL's port is not between 1 and 65535", remedy)
		}
	}
	return parsed.Scheme + text[len(parsed.Scheme):], nil
}

var caPin = regexp.MustCompile(`^sha256:[0-9a-f]{64}$`)

// CAPin checks a pin as kubeadm prints it.
func CAPin(text string) (string, error) {
	pin := strings.ToLower(strings.TrimSpace(text))
	if !caPin.MatchString(pin) {
		return "", problem.New("this is not a CA pin",
			"write sha256: and 64 hex digits, as after --discovery-token-ca-cert-hash in a kubeadm join command")
	}
	return pin, nil
}

// MaskURL hides the credentials, query and fragment of a URL.
func MaskURL(text string) string { return maskURL(text, false) }

// MaskJoinURL also hides the path: knowing it may be all that it takes to get a token.
func MaskJoinURL(text string) string { return maskURL(text, true) }

func maskURL(text string, maskPath bool) string {
	parsed, err := url.Parse(text)
	if err != nil || parsed.Scheme == "" || parsed.Opaque != "" {
		return Mask
	}
	masked := parsed.Scheme + "://"
	if parsed.User != nil {
		masked += Mask + "@"
	}
	masked += parsed.Host
	if maskPath && len(parsed.Path) > 1 {
		masked += "/" + Mask
	} else {
		masked += parsed.EscapedPath()
	}
	if parsed.RawQuery != "" {
		masked += "?" + Mask
	}
	if parsed.Fragment != "" {
		masked += "#" + Mask
	}
	return masked
}

// MaskKernelArgument hides the secrets of a URL in an argument's value.
func MaskKernelArgument(argument string) string {
	name, value, _ := strings.Cut(argument, "=")
	if !strings.Contains(value, "://") {
		return argument
	}
	return name + "=" + MaskJoinURL(strings.Trim(value, `"`))
}
