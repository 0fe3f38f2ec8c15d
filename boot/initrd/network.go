package initrd

import (
	"bytes"
	"context"
	_ "embed"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"text/template"
	"time"

	"github.com/vishvananda/netlink"

	"imgbuild/internal/atomicfile"
	"imgbuild/internal/command"
	"imgbuild/pkg/nodeconfig"
)

const (
	networkDir = "/etc/systemd/network"
	staticFile = networkDir + "/10-imgbuild-static.network"
	// linkPatience covers a switch port that negotiates slowly.
	linkPatience = 15 * time.Second
)

//go:embed static.network.tmpl
var staticTemplate string

// startNetwork brings the network up for Ignition, as the embedded config sets it up for
// the running system.
func startNetwork(ctx context.Context, embedded []byte) error {
	config, err := parseConfig(embedded)
	if err != nil {
		return err
	}
	if err := os.MkdirAll(networkDir, 0o755); err != nil {
		return err
	}
	for path, content := range inlineFiles(config) {
		if path == nodeconfig.ConfigPath {
			err = writeStaticAddress(ctx, content, staticFile)
		} else if filepath.Dir(path) == networkDir {
			err = os.WriteFile(path, content, 0o644)
		}
		if err != nil {
			return err
		}
	}
	if err := command.Run(ctx, "systemctl", "start", "systemd-networkd.service"); err != nil {
		return err
	}
	var state map[string]string
	err = waitFor(ctx, "a network address, which Ignition needs", func() bool {
		state = readNetworkState()
		return state["OPER_STATE"] == "routable"
	})
	if err != nil {
		return err
	}
	// The initramfs has no systemd-resolved.
	var resolvConf strings.Builder
	for server := range strings.FieldsSeq(state["DNS"]) {
		fmt.Fprintf(&resolvConf, "nameserver %s\n", server)
	}
	if domains := state["DOMAINS"]; domains != "" {
		fmt.Fprintf(&resolvConf, "search %s\n", domains)
	}
	return atomicfile.Write("/etc/resolv.conf", []byte(resolvConf.String()), 0o644)
}

func readNetworkState() map[string]string {
	state := map[string]string{}
	data, _ := os.ReadFile("/run/systemd/netif/state")
	for line := range strings.Lines(string(data)) {
		key, value, _ := strings.Cut(strings.TrimSpace(line), "=")
		state[key] = value
	}
	return state
}

// stopNetwork leaves the interfaces as the running system expects to find them.
func stopNetwork(ctx context.Context) error {
	if !exists(needNetwork) {
		return nil
	}
	if err := command.Run(ctx, "systemctl", "stop", "systemd-networkd.socket", "systemd-networkd.service"); err != nil {
		return err
	}
	for _, link := range wiredLinks() {
		addresses, _ := netlink.AddrList(link, netlink.FAMILY_V4)
		for _, address := range addresses {
			_ = netlink.AddrDel(link, &address)
		}
		_ = netlink.LinkSetDown(link)
	}
	return os.RemoveAll("/run/systemd/netif")
}

// keepStaticAddress sets up the running system's address, if the node config has one.
func keepStaticAddress(ctx context.Context) error {
	config, err := os.ReadFile(sysroot + nodeconfig.ConfigPath)
	if errors.Is(err, fs.ErrNotExist) {
		return nil
	} else if err != nil {
		return err
	}
	return writeStaticAddress(ctx, config, sysroot+staticFile)
}

func writeStaticAddress(ctx context.Context, nodeConfig []byte, path string) error {
	config, err := nodeconfig.ParseConfig(nodeConfig)
	if err != nil || config.Network.Address == "" {
		return err
	}
	match := "Name=" + config.Network.Interface
	if config.Network.Interface == "" {
		match = matchFirstLink(ctx)
	}
	var file bytes.Buffer
	err = template.Must(template.New("").Parse(staticTemplate)).Execute(&file, struct {
		nodeconfig.Network
		Match string
	}{config.Network, match})
	if err != nil {
		return err
	}
	return atomicfile.Write(path, file.Bytes(), 0o644)
}

// matchFirstLink picks the first wired interface that has a link, or else the first. It
// goes by MAC address, so that a copy of the disk does not take the address along.
func matchFirstLink(ctx context.Context) string {
	settle(ctx)
	links := wiredLinks()
	if len(links) == 0 {
		// The driver is not in the initramfs.
		return "Type=ether\nKind=!*"
	}
	chosen := links[0]
	if len(links) > 1 {
		for _, link := range links {
			_ = netlink.LinkSetUp(link)
		}
		patience, stop := context.WithTimeout(ctx, linkPatience)
		defer stop()
		// Waiting for the first interface keeps a faster second one from winning.
		_ = waitFor(patience, "a network link", func() bool { return hasCarrier(links[0]) })
		if index := slices.IndexFunc(links, hasCarrier); index >= 0 {
			chosen = links[index]
		}
	}
	return "PermanentMACAddress=" + chosen.Attrs().HardwareAddr.String()
}

func hasCarrier(link netlink.Link) bool {
	return readNumber("/sys/class/net/"+link.Attrs().Name, "carrier") == 1
}

// wiredLinks returns the Ethernet devices, by name.
func wiredLinks() []netlink.Link {
	links, _ := netlink.LinkList()
	links = slices.DeleteFunc(links, func(link netlink.Link) bool {
		return link.Type() != "device" || link.Attrs().EncapType != "ether"
	})
	slices.SortFunc(links, func(a, b netlink.Link) int { return strings.Compare(a.Attrs().Name, b.Attrs().Name) })
	return links
}
