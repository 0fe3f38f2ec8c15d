package initrd

import (
	"context"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"time"

	"github.com/vishvananda/netlink"

	"imgbuild/internal/osimage/distro"
	"imgbuild/internal/osimage/netconf"
	"imgbuild/internal/sys/atomicfile"
	"imgbuild/internal/sys/command"
	"imgbuild/internal/sys/fileio"
	"imgbuild/pkg/nodeconfig"
)

// networkState exists once systemd-networkd has started.
const networkState = "/run/systemd/netif/state"

// startNetwork brings the network up, as the embedded config sets it up for the running system.
func startNetwork(ctx context.Context, embedded []byte) error {
	if exists(networkState) {
		return nil
	}
	config, err := parseConfig(embedded)
	if err != nil {
		return err
	}
	if err := os.MkdirAll(netconf.Dir, 0o755); err != nil {
		return err
	}
	for path, content := range inlineFiles(config) {
		if path == nodeconfig.ConfigPath {
			err = writeNetwork(ctx, content, "/")
		} else if filepath.Dir(path) == netconf.Dir {
			err = os.WriteFile(path, content, 0o644)
		}
		if err != nil {
			return err
		}
	}
	settle(ctx)
	if err := netconf.RankCards("/"); err != nil {
		return err
	}
	if err := command.Run(ctx, "systemctl", "start", "systemd-networkd.service"); err != nil {
		return err
	}
	var state map[string]string
	began := time.Now()
	err = waitFor(ctx, "a network address", func() bool {
		state = readNetworkState()
		return state["OPER_STATE"] == "routable" && (isOnline() || time.Since(began) > ownCardTime)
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

// ownCardTime is how long the machine's own cards have, before one that may be a BMC is tried.
const ownCardTime = time.Minute

// isOnline reports whether the machine has an address on anything but a card that is passed over.
func isOnline() bool {
	all, _ := netlink.LinkList()
	hasOthers := !slices.ContainsFunc(netconf.OwnLinks(), netconf.MayBeManagement)
	return slices.ContainsFunc(all, func(link netlink.Link) bool {
		addresses, _ := netlink.AddrList(link, netlink.FAMILY_ALL)
		isPassedOver := hasOthers && netconf.MayBeManagement(link)
		return !isPassedOver && slices.ContainsFunc(addresses, func(address netlink.Addr) bool { return address.IP.IsGlobalUnicast() })
	})
}

func readNetworkState() map[string]string {
	state := map[string]string{}
	for line := range strings.Lines(fileio.Text(networkState)) {
		key, value, _ := strings.Cut(strings.TrimSpace(line), "=")
		state[key] = value
	}
	return state
}

// stopNetwork leaves the interfaces as the running system expects to find them.
func stopNetwork(ctx context.Context) error {
	if !exists(networkState) {
		return nil
	}
	if err := command.Run(ctx, "systemctl", "stop", "systemd-networkd.socket", "systemd-networkd.service"); err != nil {
		return err
	}
	all, _ := netlink.LinkList()
	for _, link := range all {
		if link.Type() == "bond" || link.Type() == "vlan" {
			_ = netlink.LinkDel(link)
		}
	}
	for _, link := range netconf.WiredLinks() {
		addresses, _ := netlink.AddrList(link, netlink.FAMILY_V4)
		for _, address := range addresses {
			_ = netlink.AddrDel(link, &address)
		}
		_ = netlink.LinkSetDown(link)
	}
	return errors.Join(os.RemoveAll("/run/systemd/netif"), netconf.ForgetRanks("/"))
}

// keepNetwork sets up the running system's network, as its node config says.
func keepNetwork(ctx context.Context) error {
	config, err := os.ReadFile(sysroot + nodeconfig.ConfigPath)
	if errors.Is(err, fs.ErrNotExist) {
		return nil
	} else if err != nil {
		return err
	}
	return writeNetwork(ctx, config, sysroot)
}

func writeNetwork(ctx context.Context, nodeConfig []byte, root string) error {
	config, err := nodeconfig.ParseConfig(nodeConfig)
	if err != nil || netconf.IsDefault(config.Network) {
		return err
	}
	_, err = netconf.Write(root, distro.Of(distro.Debian), config.Network, func() string {
		settle(ctx)
		return netconf.FirstLink(ctx)
	})
	return err
}
