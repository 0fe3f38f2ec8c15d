package netconf

import (
	"bytes"
	_ "embed"
	"errors"
	"fmt"
	"io/fs"
	"net/netip"
	"os"
	"path/filepath"
	"regexp"
	"strings"
	"text/template"

	"imgbuild/internal/osimage/distro"
	"imgbuild/internal/sys/atomicfile"
	"imgbuild/internal/sys/fileio"
	"imgbuild/pkg/nodeconfig"
)

// Dir is where systemd-networkd's files go.
const Dir = "/etc/systemd/network"

const (
	addressFile     = Dir + "/10-imgbuild-static.network"
	bondFile        = Dir + "/10-imgbuild-bond.netdev"
	portsByNameFile = Dir + "/10-imgbuild-ports-by-name.network"
	portsByMACFile  = Dir + "/10-imgbuild-ports-by-mac.network"
	vlanFile        = Dir + "/10-imgbuild-vlan.netdev"
	trunkFile       = Dir + "/10-imgbuild-trunk.network"

	matchWired = "Type=ether\nKind=!*"
)

// Paths are all the files that Write may write.
var Paths = append([]string{bondFile, portsByNameFile, portsByMACFile, vlanFile, trunkFile, addressFile, WiFiFile}, keyfilePaths()...)

// Reload returns the command that has a running system read the files again.
func Reload(root string, facts distro.Facts) []string {
	if facts.NetworkManager { // A reload would leave an interface on the connection that it has.
		return []string{"sh", "-c", "nmcli general reload conf && nmcli connection reload && nmcli networking off && nmcli networking on"}
	}
	if fileio.Exists(root, WiFiFile) {
		return []string{"sh", "-c", "networkctl reload && systemctl restart --all '" + wifiUnits + "'"}
	}
	return []string{"networkctl", "reload"}
}

// FileWithAddress returns the file under root that gives the machine that address, or "". It may be the user's own.
func FileWithAddress(root string, address netip.Addr) string {
	setting := regexp.MustCompile(`(?m)^\s*(Address|address\d+)\s*=\s*` + regexp.QuoteMeta(address.String()) + "/")
	for _, path := range FilesIn(root) {
		if text, _ := os.ReadFile(filepath.Join(root, path)); setting.Match(text) {
			return path
		}
	}
	return ""
}

// FilesIn returns the files under root that set an interface up, beside the OS's own for DHCP.
func FilesIn(root string) (paths []string) {
	for _, pattern := range []string{Dir + "/*.network", keyfileDir + "/*.nmconnection"} {
		found, _ := fs.Glob(os.DirFS(root), pattern[1:]) // The pattern is valid.
		for _, name := range found {
			paths = append(paths, "/"+name)
		}
	}
	return paths
}

//go:embed networkd.tmpl
var templates string

// Write makes the files under root say what the settings do, and reports whether any changed.
// firstLink returns the MAC of the interface to use where none is named, or "" for every one.
func Write(root string, facts distro.Facts, n nodeconfig.Network, firstLink func() string) (changed bool, err error) {
	n, problems := Check(n) // The settings may come from a config that no builder has seen.
	if len(problems) > 0 {
		return false, fmt.Errorf("the network settings: %w", problems)
	}
	var files map[string][]byte
	dir, mode := Dir, fs.FileMode(0o644)
	if facts.NetworkManager {
		dir, mode = keyfileDir, 0o600
		files, err = Keyfiles(n, firstLink)
	} else {
		files = render(n, firstLink)
	}
	if err := errors.Join(err, os.MkdirAll(filepath.Join(root, dir), 0o755)); err != nil {
		return false, err
	}
	for _, name := range Paths {
		path := filepath.Join(root, name)
		old, readErr := os.ReadFile(path)
		switch text := files[name]; {
		case text == nil && errors.Is(readErr, fs.ErrNotExist), text != nil && bytes.Equal(old, text):
			continue
		case text == nil:
			err = os.Remove(path)
		case name == WiFiFile:
			_, err = fileio.Keep(path, text, 0o600)
		default:
			err = atomicfile.Write(path, text, mode)
		}
		changed = true
		if err != nil {
			return true, err
		}
	}
	if changed {
		err = ForgetRanks(root)
	}
	return changed, err
}

func render(n nodeconfig.Network, firstLink func() string) map[string][]byte {
	files := map[string][]byte{}
	if IsDefault(n) {
		return files
	}
	parsed := template.Must(template.New("").Parse(templates))
	add := func(path, name, match string) {
		text := bytes.NewBufferString("# The network that this machine was given. Remove 10-imgbuild-* to use DHCP.\n")
		_ = parsed.ExecuteTemplate(text, name, struct { // It cannot fail on this type.
			nodeconfig.Network
			Match string
		}{n, match})
		files[path] = text.Bytes()
	}
	top := matchWired
	if n.WiFiSSID != "" {
		add(WiFiFile, "wifi.conf", "")
		top = matchWireless
	}
	switch {
	case len(n.Bond) > 0:
		add(bondFile, "bond.netdev", "")
		for path, match := range matchPorts(n.Bond) {
			add(path, "port.network", match)
		}
		top = "Name=uplink"
	case n.Interface != "":
		top = matchOne(n.Interface)
	case n.WiFiSSID != "":
	case n.Address != "" || n.VLAN != 0:
		if mac := firstLink(); mac != "" {
			top = matchOne(mac)
		}
	}
	if n.VLAN != 0 {
		add(vlanFile, "vlan.netdev", "")
		add(trunkFile, "trunk.network", top)
		top = fmt.Sprint("Name=vlan", n.VLAN)
	}
	add(addressFile, "addresses.network", top)
	return files
}

func matchOne(port string) string {
	if isMAC(port) {
		return "PermanentMACAddress=" + port
	}
	return "Name=" + port
}

// matchPorts needs a file for each kind of port, as a file matches only what meets all its keys.
func matchPorts(ports []string) map[string]string {
	if ports[0] == allPorts {
		return map[string]string{portsByNameFile: matchWired + "\nDriver=!" + strings.Join(managementDrivers, " ")}
	}
	matches := map[string]string{}
	for _, port := range ports {
		path := portsByNameFile
		if isMAC(port) {
			path = portsByMACFile
		}
		matches[path] = strings.TrimSpace(matches[path] + "\n" + matchOne(port))
	}
	return matches
}
