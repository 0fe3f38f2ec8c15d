package netconf

import (
	"context"
	"net"
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/vishvananda/netlink"

	"imgbuild/internal/sys/fileio"
)

// linkTimeout covers a switch port that negotiates slowly.
const linkTimeout = 15 * time.Second

// FirstLink returns the MAC of the first wired interface that has a link, or else of the first,
// or "" without any. A MAC keeps a copy of the disk from taking the address along.
func FirstLink(ctx context.Context) string {
	links := OwnLinks()
	if len(links) == 0 {
		return ""
	}
	chosen := links[0]
	if len(links) > 1 {
		for _, link := range links {
			_ = netlink.LinkSetUp(link)
		}
		// Waiting for the first interface keeps a faster second one from winning.
		for start := time.Now(); !hasCarrier(links[0]) && ctx.Err() == nil && time.Since(start) < linkTimeout; {
			time.Sleep(200 * time.Millisecond)
		}
		if index := slices.IndexFunc(links, hasCarrier); index >= 0 {
			chosen = links[index]
		}
	}
	if permanent := chosen.Attrs().PermHWAddr; len(permanent) > 0 {
		return permanent.String()
	}
	return chosen.Attrs().HardwareAddr.String()
}

func hasCarrier(link netlink.Link) bool {
	return fileio.Text("/sys/class/net", link.Attrs().Name, "carrier") == "1"
}

// managementDrivers are those of the USB network card as which a server's BMC shows up. Nearly all real USB cards have others.
var managementDrivers = []string{"cdc_eem", "cdc_ether", "cdc_ncm", "cdc_subset", "rndis_host"}

// MayBeManagement holds for a card that may lead only to the machine's own BMC.
func MayBeManagement(link netlink.Link) bool {
	driver, _ := os.Readlink(filepath.Join("/sys/class/net", link.Attrs().Name, "device/driver"))
	return slices.Contains(managementDrivers, filepath.Base(driver))
}

// IsPassedOver holds for such a card on a machine that has others, unless a file names it or it has the default route.
func IsPassedOver(link netlink.Link) bool {
	if !MayBeManagement(link) {
		return false
	}
	state := fileio.Text("/run/systemd/netif/links", strconv.Itoa(link.Attrs().Index))
	if !strings.Contains(state, "-"+managementSuffix+".network") {
		return false
	}
	// A BMC offers no way beyond itself, so a card that has the only one is a real card after all.
	routes, _ := netlink.RouteGet(net.IPv4(192, 0, 2, 1))
	return len(routes) == 0 || routes[0].LinkIndex != link.Attrs().Index
}

// IsWireless holds for a Wi-Fi card.
func IsWireless(link netlink.Link) bool {
	return fileio.Exists("/sys/class/net", link.Attrs().Name, "phy80211")
}

// OwnLinks is WiredLinks without what may be a BMC, unless the machine has nothing else.
func OwnLinks() []netlink.Link {
	links := WiredLinks()
	if own := slices.DeleteFunc(slices.Clone(links), MayBeManagement); len(own) > 0 {
		return own
	}
	return links
}

// WiredLinks returns the Ethernet devices, by name.
func WiredLinks() []netlink.Link {
	links, _ := netlink.LinkList()
	links = slices.DeleteFunc(links, func(link netlink.Link) bool {
		return link.Type() != "device" || link.Attrs().EncapType != "ether" || IsWireless(link)
	})
	slices.SortFunc(links, func(a, b netlink.Link) int { return strings.Compare(a.Attrs().Name, b.Attrs().Name) })
	return links
}
