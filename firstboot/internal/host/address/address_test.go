package address

import (
	"net/netip"
	"testing"

	"github.com/vishvananda/netlink"
)

func testLink(name string, defaultRoute bool, addresses ...string) link {
	l := link{Link: &netlink.Device{LinkAttrs: netlink.LinkAttrs{Name: name}}, defaultRoute: defaultRoute}
	for _, address := range addresses {
		l.addresses = append(l.addresses, netip.MustParsePrefix(address))
	}
	return l
}

func TestChoosePlacement(t *testing.T) {
	nat := testLink("nat", true, "10.0.2.15/24")
	for name, test := range map[string]struct {
		links []link
		want  string
		sure  bool
	}{
		"already ours":            {[]link{nat, testLink("lan", false, "192.0.2.10/25")}, "lan 192.0.2.10/25", true},
		"beside a lease":          {[]link{nat, testLink("lan", false, "192.0.2.77/24")}, "lan 192.0.2.10/32", true},
		"on a link without DHCP":  {[]link{nat, testLink("lan", false)}, "lan 192.0.2.10/24", false},
		"behind a router":         {[]link{testLink("other", false, "10.1.0.5/24"), nat}, "nat 192.0.2.10/32", false},
		"with no route to it yet": {[]link{testLink("other", false, "10.1.0.5/24")}, "other 192.0.2.10/24", false},
	} {
		place, sure := choosePlacement(test.links, netip.MustParsePrefix("192.0.2.10/32"))
		if got := place.link.Attrs().Name + " " + place.address.String(); got != test.want || sure != test.sure {
			t.Errorf("%s: got %s (sure: %t), want %s", name, got, sure, test.want)
		}
	}
}

func TestMainAddressPrefersTheDefaultRoute(t *testing.T) {
	links := []link{testLink("dark", false), testLink("storage", false, "10.1.0.5/24"), testLink("uplink", true, "192.0.2.5/24")}
	for count, want := range map[int]string{1: "invalid IP", 2: "10.1.0.5", 3: "192.0.2.5"} {
		if got := mainAddress(links[:count]); got.String() != want {
			t.Errorf("of %d links: got %s, want %s", count, got, want)
		}
	}
}

func TestAGivenSizeReplacesTheGuess(t *testing.T) {
	wanted := netip.MustParsePrefix("192.0.2.10/26")
	for _, l := range []link{testLink("dark", false), testLink("nat", true, "10.0.2.15/24")} {
		if place, _ := choosePlacement([]link{l}, wanted); place.address != wanted {
			t.Errorf("on %s: got %s", place.Link(), place.address)
		}
	}
}

func TestTheNetworksSizeOutlivesTheAddressThatHadIt(t *testing.T) {
	addresses := func(texts ...string) (all []netlink.Addr) {
		for _, text := range texts {
			parsed, err := netlink.ParseAddr(text)
			if err != nil {
				t.Fatal(err)
			}
			all = append(all, *parsed)
		}
		return all
	}
	all := addresses("192.0.2.10/24", "10.1.0.5/32", "192.0.2.11/32", "192.0.2.77/24")
	if heir, found := heirOf(all[0], all[:3]); !found || heir.IP.String() != "192.0.2.11" {
		t.Errorf("without a lease: got %v, %t", heir, found)
	}
	if heir, found := heirOf(all[0], all); found {
		t.Errorf("beside a lease: got %v", heir)
	}
}
