//go:build integration

package rollout

import (
	"context"
	"errors"
	"fmt"
	"io"
	"net"
	"net/http"
	"net/url"
	"regexp"
	"strings"
	"sync"
	"testing"
	"time"

	"filippo.io/age"
	"github.com/insomniacslk/dhcp/dhcpv4"
	"github.com/insomniacslk/dhcp/dhcpv4/server4"
	"github.com/insomniacslk/dhcp/iana"
	"github.com/pin/tftp/v3"

	"imgbuild/ci/internal/testnet"
	"imgbuild/internal/api/clusterspec"
	"imgbuild/internal/api/netbootapi"
	"imgbuild/internal/sys/netns"
)

// rack holds machines that speak as firmware, iPXE and the initramfs do, and have no disk or CPU.
type rack struct {
	lan  *testnet.Net
	dhcp *net.UDPConn
	// offers holds a channel for each MAC that waits for one.
	offers sync.Map
}

func newRack(t testing.TB, lan *testnet.Net) *rack {
	r := &rack{lan: lan}
	must(t, lan.Do(func() (err error) {
		r.dhcp, err = server4.NewIPv4UDPConn(netns.BridgeName, &net.UDPAddr{Port: dhcpv4.ClientPort})
		return errors.Join(err, r.dhcp.SetReadBuffer(4<<20))
	}))
	t.Cleanup(func() { _ = r.dhcp.Close() })
	go func() {
		for packet := make([]byte, 1500); ; {
			size, err := r.dhcp.Read(packet)
			if err != nil {
				return
			}
			if offer, err := dhcpv4.FromBytes(packet[:size]); err == nil {
				if waiting, found := r.offers.LoadAndDelete(offer.ClientHWAddr.String()); found {
					waiting.(chan string) <- offer.BootFileName
				}
			}
		}
	}()
	return r
}

func macOf(number int) net.HardwareAddr {
	return net.HardwareAddr{0x52, 0x54, 0, 0, byte(number >> 8), byte(number)}
}

// simulated is one boot of a machine.
type simulated struct {
	*rack
	mac    net.HardwareAddr
	serial string
	key    *age.X25519Identity
	// folder is the URL of the image that it was told to boot.
	folder string
	order  netbootapi.Order
}

func (r *rack) machine(number int) *simulated {
	key, _ := age.GenerateX25519Identity()
	return &simulated{rack: r, mac: macOf(number), key: key}
}

// firmware finds the boot loader by DHCP and fetches it by TFTP.
func (m *simulated) firmware() error {
	discover, _ := dhcpv4.NewDiscovery(m.mac, dhcpv4.WithOption(dhcpv4.OptClassIdentifier("PXEClient")), dhcpv4.WithOption(dhcpv4.OptClientArch(iana.EFI_X86_64)))
	offer := make(chan string, 1)
	m.offers.Store(m.mac.String(), offer)
	for _, wait := range []time.Duration{4, 8, 16, 32} { // as in PXE's specification
		_, _ = m.dhcp.WriteTo(discover.ToBytes(), &net.UDPAddr{IP: net.IPv4bcast, Port: dhcpv4.ServerPort})
		select {
		case name := <-offer:
			return m.fetchLoader(name)
		case <-time.After(wait * time.Second):
		}
	}
	return errors.New("no offer")
}

func (m *simulated) fetchLoader(name string) error {
	client, err := tftp.NewClient(serverAddress + ":69")
	if err != nil {
		return err
	}
	client.SetBlockSize(1468)
	var file io.WriterTo
	if err := m.lan.Do(func() (err error) { file, err = client.Receive(name, "octet"); return err }); err != nil {
		return err
	}
	var loader strings.Builder
	if _, err := file.WriteTo(&loader); err != nil || !strings.HasPrefix(loader.String(), "MZ") {
		return errors.Join(errors.New("that is no UEFI program"), err)
	}
	return nil
}

var kernelLine = regexp.MustCompile(`(?m)^kernel .*?(http\S+/)vmlinuz`)

// script returns what iPXE is told.
func (m *simulated) script() (string, error) {
	text, err := get(m.lan.Namespace,
		serverURL+"/machine.ipxe?"+url.Values{"mac": {m.mac.String()}, "serial": {m.serial}, "model": {"Example", "EdgeBox-7"}}.Encode())
	if found := kernelLine.FindStringSubmatch(text); found != nil {
		m.folder = found[1]
	}
	return text, err
}

func (m *simulated) client() netbootapi.Client {
	return netbootapi.Client{URL: serverURL, HTTP: clientIn(m.lan.Namespace)}
}

func (m *simulated) fingerprint() string { return netbootapi.Fingerprint(m.key.Recipient().String()) }

// claim returns "" once the machine has its order, and else what it is told.
func (m *simulated) claim() (string, error) {
	if m.folder == "" {
		if text, err := m.script(); m.folder == "" {
			return text, err
		}
	}
	commit := strings.TrimSuffix(strings.TrimPrefix(m.folder, serverURL+"/images/"), "/")
	answer, err := m.client().Claim(context.Background(),
		netbootapi.Claim{Hardware: clusterspec.Hardware{MACs: []string{m.mac.String()}, Serial: m.serial}, Commit: commit, Key: m.key.Recipient().String()})
	if err == nil && answer.Verdict == netbootapi.Go {
		m.order, err = netbootapi.Open(answer.Order, m.key)
	}
	return answer.Message, err
}

func (m *simulated) report(progress netbootapi.Progress, message string) error {
	return m.client().Report(context.Background(), netbootapi.Report{Name: m.order.Name, Ticket: m.order.Ticket, Progress: progress, Message: message})
}

// fetch reads a file, or with a limit its start, and returns how many bytes came.
func fetch(client *http.Client, url string, limit int64) (int64, error) {
	request, _ := http.NewRequest(http.MethodGet, url, nil)
	want := http.StatusOK
	if limit > 0 {
		request.Header.Set("Range", fmt.Sprintf("bytes=0-%d", limit-1))
		want = http.StatusPartialContent
	}
	response, err := client.Do(request)
	if err != nil {
		return 0, err
	}
	defer response.Body.Close()
	if response.StatusCode != want {
		return 0, fmt.Errorf("%s: %s", url, response.Status)
	}
	return io.CopyBuffer(struct{ io.Writer }{io.Discard}, response.Body, make([]byte, 256<<10))
}
