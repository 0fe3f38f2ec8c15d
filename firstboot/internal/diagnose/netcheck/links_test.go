package netcheck

import (
	"net"
	"strings"
	"testing"

	"github.com/vishvananda/netlink"
	"golang.org/x/sys/unix"
)

func TestOnlyALinkThatIsUpBlamesItsCable(t *testing.T) {
	for want, attrs := range map[string]netlink.LinkAttrs{
		"has not brought up eth0 yet":            {},
		"no link on eth0: check the cable":       {Flags: net.FlagUp, RawFlags: unix.IFF_UP},
		"there is a link on eth0 and no address": {Flags: net.FlagUp, RawFlags: unix.IFF_UP | unix.IFF_LOWER_UP},
	} {
		attrs.Name = "eth0"
		if got := diagnoseLinks([]netlink.Link{&netlink.Device{LinkAttrs: attrs}}, false); !strings.Contains(got.String(), want) {
			t.Errorf("got %q, want %q", got, want)
		}
	}
}
