package netconf

import (
	"context"
	"slices"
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
	links := WiredLinks()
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

// WiredLinks returns the Ethernet devices, by name.
func WiredLinks() []netlink.Link {
	links, _ := netlink.LinkList()
	links = slices.DeleteFunc(links, func(link netlink.Link) bool {
		return link.Type() != "device" || link.Attrs().EncapType != "ether"
	})
	slices.SortFunc(links, func(a, b netlink.Link) int { return strings.Compare(a.Attrs().Name, b.Attrs().Name) })
	return links
}
