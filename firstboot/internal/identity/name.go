// Package identity chooses a node's name, and keeps a copied disk from using the identity
// of the machine that it came from.
package identity

import (
	"crypto/rand"
	"crypto/sha256"
	"fmt"
	"path/filepath"
	"slices"
	"strings"

	"imgbuild/firstboot/internal/host/hardware"
	"imgbuild/firstboot/internal/identity/state"
	"imgbuild/internal/kube/label"
	"imgbuild/internal/sys/fileio"
	"imgbuild/internal/text/textfile"
	"imgbuild/pkg/nodeconfig"
)

// HostnamePath is systemd's static host name, which DHCP cannot override.
const HostnamePath = "/etc/hostname"

// ChooseName returns the first usable name of: the stick's, the configured one, the one
// in /etc/hostname, and one derived from the hardware. It skips any name that this disk
// had on another machine, which may still be running under it.
func ChooseName(root string, s *state.State, configured string, role nodeconfig.Role) string {
	usable := func(name string) bool {
		return label.CheckNodeName(name) == nil && !slices.ContainsFunc(s.SetAside, func(former state.SetAside) bool { return former.Name == name })
	}
	// A copy's was meant for the original, and a node that was reset may have had another since.
	if len(s.SetAside) > 0 || s.Reset {
		configured = ""
	}
	for _, name := range []string{s.Stick.Name, configured, staticHostname(root)} {
		name = strings.ToLower(name)
		if usable(name) {
			return name
		}
	}
	// The digest keeps serial numbers out of DNS and the API.
	for _, key := range []string{hardware.ReadID(root).Key(), fileio.Text(root, machineIDPath)} {
		if name := derive(role, key); key != "" && usable(name) {
			return name
		}
	}
	return derive(role, rand.Text())
}

func derive(role nodeconfig.Role, key string) string {
	digest := sha256.Sum256([]byte(key))
	return fmt.Sprintf("%s-%x", role, digest[:5])
}

func staticHostname(root string) string {
	text, _ := textfile.Read(filepath.Join(root, HostnamePath), 4<<10)
	for line := range strings.Lines(string(text)) {
		line = strings.TrimSpace(line)
		if line != "" && !strings.HasPrefix(line, "#") {
			return line
		}
	}
	return ""
}
