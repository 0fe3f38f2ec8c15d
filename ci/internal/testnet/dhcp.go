//go:build integration

package testnet

import (
	"cmp"
	"errors"
	"os"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"imgbuild/ci/internal/need"
	"imgbuild/internal/sys/netns"
	"imgbuild/internal/testutil/testneed"
)

// DHCP describes the leases of a LAN.
type DHCP struct {
	// Router names Host as the default route, as most LANs have one. It forwards nothing.
	Router bool
	// Host takes the place of Host, for another network that the bridge has an address in.
	Host string
	// Config holds further lines for dnsmasq.
	Config string
}

// StartDHCP runs dnsmasq, without DNS, until the test ends or stop is called.
func (n *Net) StartDHCP(t testing.TB, dhcp DHCP) (stop func()) {
	t.Helper()
	testneed.Programs(t, "dnsmasq")
	dir := t.TempDir()
	log, err := os.Create(filepath.Join(dir, "log"))
	testneed.Must(t, err)
	defer log.Close()

	host, router := cmp.Or(dhcp.Host, Host), "option:router"
	if dhcp.Router {
		router += "," + host
	}
	config := filepath.Join(dir, "config")
	testneed.Must(t, os.WriteFile(config, []byte(dhcp.Config), 0o644))
	network := strings.TrimSuffix(host, "1")
	command := n.Command(t.Context(), "dnsmasq", "--no-daemon", "--conf-file="+config, "--log-facility=-",
		"--port=0", "--interface="+netns.BridgeName, "--bind-interfaces", "--no-ping", "--dhcp-authoritative",
		"--dhcp-range="+network+"100,"+network+"250,12h", "--dhcp-option="+router,
		"--dhcp-leasefile="+filepath.Join(dir, "leases"))
	command.Stderr = log
	testneed.Must(t, command.Start())
	t.Cleanup(func() { _ = command.Wait() }) // the context has ended by then

	need.Eventually(t, time.Minute, "dnsmasq", func() error {
		if text, _ := os.ReadFile(log.Name()); !strings.Contains(string(text), "IP range") {
			return errors.New("its log is: " + string(text))
		}
		return nil
	})
	return func() { _, _ = command.Process.Kill(), command.Wait() }
}
