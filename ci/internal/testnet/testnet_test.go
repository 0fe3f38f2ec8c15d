//go:build integration

package testnet

import (
	"io"
	"net"
	"net/http"
	"strings"
	"testing"

	"imgbuild/ci/internal/need"
	"imgbuild/internal/sys/netns"
	"imgbuild/internal/testutil/testneed"
)

func TestMachinesReachTheHostAndNothingElse(t *testing.T) {
	testneed.Programs(t, "ip")
	lan := New(t)
	lan.StartDHCP(t, DHCP{})
	url := lan.Serve(t, http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) { _, _ = io.WriteString(w, "hello") }))
	machine := lan.Attach(t, net.HardwareAddr{2, 0, 0, 0, 0, 2})
	need.Output(t, machine.Command(t.Context(), "ip", "address", "add", "192.168.77.2"+PrefixLength, "dev", "eth0"))
	need.Output(t, machine.Command(t.Context(), "ip", "link", "set", "eth0", "up"))

	client := http.Client{Transport: &http.Transport{DialContext: machine.DialContext, DisableKeepAlives: true}}
	response, err := client.Get(url)
	if err != nil {
		t.Fatal(err)
	}
	defer response.Body.Close()
	if body, _ := io.ReadAll(response.Body); string(body) != "hello" {
		t.Errorf("the server answered %q", body)
	}

	tap := lan.Tap(t)
	if ports := need.Output(t, lan.Command(t.Context(), "ip", "link", "show", "master", netns.BridgeName)); !strings.Contains(ports, tap) {
		t.Errorf("%s is not among the bridge's ports:\n%s", tap, ports)
	}
	if routes := need.Output(t, lan.Command(t.Context(), "ip", "-4", "route")); strings.Count(routes, "\n") != 1 {
		t.Errorf("the LAN has more routes than its own:\n%s", routes)
	}
}
