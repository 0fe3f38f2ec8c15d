package netconf

import (
	"regexp"
	"strings"
	"unicode"

	"imgbuild/internal/sys/fileio"
	"imgbuild/internal/text/problem"
	"imgbuild/pkg/nodeconfig"
)

const (
	// WiFiFile is wpa_supplicant's config, which holds the password.
	WiFiFile = "/etc/imgbuild/wifi.conf"
	// wifiUnits run the supplicant, one for each card.
	wifiUnits  = "imgbuild-wifi@*"
	supplicant = "/usr/sbin/wpa_supplicant"

	matchWireless = "WLANInterfaceType=station"
)

// CheckWiFi fails if the OS below root cannot join the wireless network that the settings name.
func CheckWiFi(root string, n nodeconfig.Network) error {
	if n.WiFiSSID != "" && !fileio.Exists(root, supplicant) {
		return problem.New("this image has no Wi-Fi", "add the package wpasupplicant and the card's firmware to its blueprint")
	}
	return nil
}

// CheckKind fails for settings that are wireless and wired at once, as an Overlay can make them.
func CheckKind(n nodeconfig.Network) error {
	if n.WiFiSSID != "" && (n.VLAN != 0 || len(n.Bond) > 0) {
		return problem.New("Wi-Fi has no VLANs and no bonds", "remove vlan and bond, or wifi_ssid")
	}
	return nil
}

// wifiSSID and wifiPassword keep spaces at the ends, as those may be meant.
func wifiSSID(text string) (string, error) {
	const maxLength = 32
	if len(text) > maxLength || strings.ContainsFunc(text, unicode.IsControl) {
		return "", problem.Errorf("%.100q is not the name of a wireless network", text).WithRemedy("use at most %d bytes, on one line", maxLength)
	}
	return text, nil
}

func wifiPassword(text string) (string, error) {
	const minLength, maxLength = 8, 63
	if len(text) < minLength || len(text) > maxLength || strings.ContainsFunc(text, unicode.IsControl) {
		return "", problem.Errorf("this is not a Wi-Fi password").WithRemedy("give the network's passphrase, which has %d to %d bytes on one line", minLength, maxLength)
	}
	return text, nil
}

var countryCode = regexp.MustCompile(`^[A-Z]{2}$`)

func wifiCountry(text string) (string, error) {
	code := strings.Replace(strings.ToUpper(strings.TrimSpace(text)), "UK", "GB", 1)
	if !countryCode.MatchString(code) {
		return "", problem.Errorf("%.100q is not the code of a country", text).WithRemedy("use its two letters, as in DE or US")
	}
	return code, nil
}

// WiFiPassword returns the one that the system below root uses, or "".
func WiFiPassword(root string) string {
	if match := passwordLine.FindStringSubmatch(fileio.Text(root, WiFiFile)); match != nil {
		return match[1]
	}
	return ""
}

var passwordLine = regexp.MustCompile(`(?m)^\tpsk="(.*)"$`)
