package pxe

import (
	"bytes"
	"maps"
	"net"
	"net/netip"
	"testing"
	"time"

	"github.com/insomniacslk/dhcp/dhcpv4"
	"github.com/insomniacslk/dhcp/iana"
	"github.com/pin/tftp/v3"

	"imgbuild/internal/osimage/cpuarch"
)

var peer = &net.UDPAddr{IP: net.IPv4(192, 0, 2, 50), Port: BootPort}

func address(last byte) netip.Addr { return netip.AddrFrom4([4]byte{192, 0, 2, last}) }

func newServer(saved map[netip.Addr]Lease) *DHCP {
	server := &DHCP{Arches: cpuarch.Names, Own: address(1), URL: "http://192.0.2.1:8080", Seen: func(net.HardwareAddr, string) {}}
	if saved != nil {
		server.Leases = &Leases{Subnet: netip.PrefixFrom(address(1), 24), First: address(100), Last: address(103), Gateway: address(254),
			Save: func(a netip.Addr, lease Lease) error { saved[a] = lease; return nil }}
		server.Leases.Restore(maps.Clone(saved))
		server.Leases.Fix(map[netip.Addr]string{address(101): "", address(9): "52:54:00:00:00:09"})
	}
	return server
}

func packet(machine byte, kind dhcpv4.MessageType, options ...dhcpv4.Option) []byte {
	request, _ := dhcpv4.New(dhcpv4.WithHwAddr(net.HardwareAddr{0x52, 0x54, 0, 0, 0, machine}), dhcpv4.WithMessageType(kind))
	for _, option := range options {
		request.UpdateOption(option)
	}
	return request.ToBytes()
}

func firmware(class string, arch iana.Arch, ipxeFeatures ...byte) []dhcpv4.Option {
	options := []dhcpv4.Option{dhcpv4.OptClassIdentifier(class + ":Arch:00000:UNDI:002001"), dhcpv4.OptClientArch(arch)}
	if ipxeFeatures != nil {
		options = append(options, dhcpv4.OptUserClass("iPXE"), dhcpv4.OptGeneric(ipxeOption, ipxeFeatures))
	}
	return options
}

// ask returns the zero packet for no answer.
func ask(t testing.TB, server *DHCP, port int, packet []byte) *dhcpv4.DHCPv4 {
	text, _ := server.Answer(packet, port, peer)
	if text == nil {
		return &dhcpv4.DHCPv4{}
	}
	reply, err := dhcpv4.FromBytes(text)
	if err != nil {
		t.Fatal(err)
	}
	return reply
}

func TestEachFirmwareGetsItsFileAndNoAddress(t *testing.T) {
	const script = "http://192.0.2.1:8080/boot.ipxe"
	for name, c := range map[string]struct {
		options     []dhcpv4.Option
		file, class string
	}{
		"BIOS":          {firmware(pxeClass, 0), "undionly.kpxe", pxeClass},
		"UEFI":          {firmware(pxeClass, 7), "snponly.efi", pxeClass},
		"other UEFI":    {firmware(pxeClass, 9), "snponly.efi", pxeClass},
		"HTTP":          {firmware(httpClass, 16), "http://192.0.2.1:8080/ipxe/snponly.efi", httpClass},
		"iPXE":          {firmware(pxeClass, 0, ipxeHTTP, 1, 1, ipxeBzImage, 1, 1, 0xeb, 3, 1, 0, 0), script, pxeClass},
		"iPXE on UEFI":  {firmware(pxeClass, 7, ipxeEFI, 1, 1, ipxeHTTP, 1, 1), script, pxeClass},
		"cut-down iPXE": {firmware(pxeClass, 0, ipxeBzImage, 1, ipxeHTTP), "undionly.kpxe", pxeClass},
		"arm64":         {firmware(pxeClass, 11), "ipxe-arm64.efi", pxeClass},
		"arm64 by HTTP": {firmware(httpClass, 19), "http://192.0.2.1:8080/ipxe/ipxe-arm64.efi", httpClass},
		"32-bit ARM":    {options: firmware(pxeClass, 10)},
		"a running OS":  {},
	} {
		for port, kind := range map[int]dhcpv4.MessageType{DHCPPort: dhcpv4.MessageTypeDiscover, BootPort: dhcpv4.MessageTypeRequest} {
			reply := ask(t, newServer(nil), port, packet(1, kind, c.options...))
			if reply.BootFileName != c.file || reply.ClassIdentifier() != c.class || addressOf(reply.YourIPAddr).IsValid() ||
				reply.Options.Has(dhcpv4.OptionVendorSpecificInformation) != (c.file == "undionly.kpxe") {
				t.Errorf("%s, port %d: %s", name, port, reply.Summary())
			}
		}
		if reply := ask(t, newServer(nil), DHCPPort, packet(1, dhcpv4.MessageTypeRequest, c.options...)); reply.OpCode != 0 {
			t.Errorf("%s: it answers in the site's server's place", name)
		}
	}
}

func TestLeasesAreUniqueAndOutlastARestart(t *testing.T) {
	saved := map[netip.Addr]Lease{}
	server := newServer(saved)
	wants := func(last byte) dhcpv4.Option { return dhcpv4.OptRequestedIPAddress(address(last).AsSlice()) }
	for i, step := range []struct {
		machine byte
		kind    dhcpv4.MessageType
		option  dhcpv4.Option
		restart bool
		want    string
	}{
		{machine: 1, kind: dhcpv4.MessageTypeDiscover, want: "OFFER 192.0.2.100"},
		{machine: 2, kind: dhcpv4.MessageTypeDiscover, want: "OFFER 192.0.2.102"},
		{machine: 1, kind: dhcpv4.MessageTypeRequest, option: wants(100), want: "ACK 192.0.2.100"},
		{machine: 2, kind: dhcpv4.MessageTypeRequest, option: wants(100), restart: true, want: "NAK invalid IP"},
		{machine: 2, kind: dhcpv4.MessageTypeRequest, option: wants(9), want: "NAK invalid IP"},
		{machine: 2, kind: dhcpv4.MessageTypeRequest, option: dhcpv4.OptServerIdentifier(address(2).AsSlice()), want: "NONE invalid IP"},
		{machine: 1, kind: dhcpv4.MessageTypeDiscover, want: "OFFER 192.0.2.100"},
		{machine: 9, kind: dhcpv4.MessageTypeDiscover, want: "OFFER 192.0.2.9"},
		{machine: 1, kind: dhcpv4.MessageTypeDecline, option: wants(100), want: "NONE invalid IP"},
		{machine: 1, kind: dhcpv4.MessageTypeDiscover, want: "OFFER 192.0.2.102"},
		{machine: 3, kind: dhcpv4.MessageTypeDiscover, want: "OFFER 192.0.2.103"},
		{machine: 4, kind: dhcpv4.MessageTypeDiscover, want: "NONE invalid IP"},
		{machine: 3, kind: dhcpv4.MessageTypeRelease, option: wants(103), want: "NONE invalid IP"},
		{machine: 4, kind: dhcpv4.MessageTypeDiscover, want: "OFFER 192.0.2.103"},
	} {
		if step.restart {
			server = newServer(saved)
		}
		var options []dhcpv4.Option
		if step.option.Code != nil {
			options = append(options, step.option)
		}
		reply := ask(t, server, DHCPPort, packet(step.machine, step.kind, options...))
		got := "NONE"
		if reply.OpCode != 0 {
			got = reply.MessageType().String()
		}
		got += " " + addressOf(reply.YourIPAddr).String()
		if got != step.want {
			t.Errorf("step %d: %s, want %s", i, got, step.want)
		}
	}
}

func FuzzDHCP(f *testing.F) {
	f.Add(packet(1, dhcpv4.MessageTypeDiscover, firmware(pxeClass, 0, ipxeHTTP, 200)...))
	f.Add(packet(1, dhcpv4.MessageTypeRequest, append(firmware(httpClass, 16), dhcpv4.OptRequestedIPAddress(address(100).AsSlice()))...))
	f.Fuzz(func(t *testing.T, packet []byte) {
		for _, port := range []int{DHCPPort, BootPort} {
			if got := addressOf(ask(t, newServer(nil), port, packet).YourIPAddr); got.IsValid() {
				t.Errorf("a proxy gives out %s", got)
			}
			switch got := addressOf(ask(t, newServer(map[netip.Addr]Lease{}), port, packet).YourIPAddr); got {
			case netip.Addr{}, address(9), address(100), address(102), address(103):
			default:
				t.Errorf("it gives out %s", got)
			}
		}
	})
}

// Whatever came before, the server still gives its file.
func FuzzTFTP(f *testing.F) {
	content := bytes.Repeat([]byte("loader"), 500)
	conn, err := net.ListenPacket("udp4", "127.0.0.1:0")
	if err != nil {
		f.Fatal(err)
	}
	server := NewTFTP(map[string][]byte{"a.efi": content})
	server.SetTimeout(20 * time.Millisecond)
	server.SetRetries(1)
	go func() { _ = server.Serve(conn) }()
	f.Cleanup(server.Shutdown)
	for _, seed := range []string{"", "\x00\x01a.efi\x00octet\x00blksize\x0065464\x00tsize\x00",
		"\x00\x02a.efi\x00octet\x00", "\x00\x01../../etc/passwd\x00netascii\x00", "\x00\x05\x00"} {
		f.Add([]byte(seed))
	}
	f.Fuzz(func(t *testing.T, packet []byte) {
		sender, err := net.Dial("udp4", conn.LocalAddr().String())
		if err != nil {
			t.Fatal(err)
		}
		defer sender.Close()
		_, _ = sender.Write(packet)
		var got bytes.Buffer
		for try := 0; try < 20 && !bytes.Equal(got.Bytes(), content); try++ { // This server gives up on a slow client.
			got.Reset()
			client, _ := tftp.NewClient(conn.LocalAddr().String())
			client.SetTimeout(200 * time.Millisecond)
			if file, err := client.Receive("/boot/a.efi\xff", "octet"); err == nil {
				_, _ = file.WriteTo(&got)
			}
		}
		if !bytes.Equal(got.Bytes(), content) {
			t.Errorf("it gives %d bytes", got.Len())
		}
	})
}
