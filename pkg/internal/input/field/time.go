package field

import (
	"errors"
	"fmt"
	"net/netip"
	"strconv"
	"strings"
	"time"

	"k8s.io/apimachinery/pkg/util/validation"

	"imgbuild/internal/text/problem"
)

// TimeServer checks the name or the address of an NTP server.
func TimeServer(text string) (string, error) {
	host := strings.TrimSuffix(strings.ToLower(strings.TrimSpace(text)), ".")
	if address, _ := netip.ParseAddr(host); (!address.IsValid() || address.Zone() != "") && len(validation.IsDNS1123Subdomain(host)) > 0 {
		return "", problem.New(fmt.Sprintf("%.100q is not a host name or an IP address", text), "give one server in each entry, without options")
	}
	if _, err := netip.ParseAddr(host); err != nil && strings.Trim(host, "0123456789.") == "" {
		return "", problem.New(fmt.Sprintf("%.100q is not an IP address", text), "write four numbers up to 255, as in 192.168.1.1")
	}
	return host, nil
}

// Duration is time.ParseDuration with days, as in 7d or 1d12h.
func Duration(text string) (time.Duration, error) {
	malformed := errors.New("write it like 7d, 12h or 90m")
	number, rest, hasDays := strings.Cut(text, "d")
	if hasDays {
		days, err := strconv.ParseUint(number, 10, 16)
		if err != nil {
			return 0, malformed
		}
		text = strconv.FormatUint(24*days, 10) + "h" + rest
	}
	duration, err := time.ParseDuration(text)
	if err != nil {
		return 0, malformed
	}
	return duration, nil
}

// FormatDuration writes one as a user would, as in 1d or 1h30m.
func FormatDuration(d time.Duration) string {
	const day = 24 * time.Hour
	if d > 0 && d%day == 0 {
		return fmt.Sprintf("%dd", d/day)
	}
	return strings.NewReplacer("h0m0s", "h", "m0s", "m").Replace(d.String())
}
