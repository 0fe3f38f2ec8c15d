// Package pxe answers a machine's firmware: by DHCP, beside the site's server or in its place,
// and by TFTP.
package pxe

import (
	"bytes"
	"net"
	"net/netip"
	"slices"
	"strings"

	"github.com/insomniacslk/dhcp/dhcpv4"
	"github.com/insomniacslk/dhcp/iana"

	"imgbuild/internal/osimage/cpuarch"
	"imgbuild/pkg/internal/image"
)

// The ports. A UEFI firmware asks for its file again on BootPort.
const (
	DHCPPort = 67
	BootPort = 4011
	TFTPPort = 69

	clientPort = 68
)

// The paths that DHCP sends machines to.
const (
	LoaderPath = "/ipxe/"
	ScriptPath = "/boot.ipxe"
)

const (
	pxeClass  = "PXEClient"
	httpClass = "HTTPClient"

	// iPXE lists what it can do in this option.
	ipxeOption  = dhcpv4.GenericOptionCode(175)
	ipxeHTTP    = 0x13
	ipxeBzImage = 0x18
	ipxeEFI     = 0x24
)

// skipDiscovery has a BIOS fetch the file at once. UEFI firmware stumbles over it.
var skipDiscovery = []byte{6, 1, 8, 255}

// DHCP answers the packets of one interface.
type DHCP struct {
	// Own is the server's address there, and URL that of its HTTP server.
	Own netip.Addr
	URL string
	// Leases is nil where another server gives them.
	Leases *Leases
	// Arches are the architectures that there are images for.
	Arches []string
	// LeasesOnly offers nothing to boot.
	LeasesOnly bool
	// Seen is told each machine that wants to boot from the network, and why it cannot, if so.
	Seen func(mac net.HardwareAddr, blocker string)
}

// Serve answers until conn is closed.
func (d *DHCP) Serve(conn net.PacketConn, port int) error {
	for packet := make([]byte, 4096); ; {
		n, peer, err := conn.ReadFrom(packet)
		if err != nil {
			return err
		}
		if reply, to := d.Answer(packet[:n], port, peer); reply != nil {
			_, _ = conn.WriteTo(reply, to) // The machine asks again.
		}
	}
}

// Answer returns nil for a packet that is not for this server.
func (d *DHCP) Answer(packet []byte, port int, peer net.Addr) ([]byte, net.Addr) {
	request, err := dhcpv4.FromBytes(packet)
	if err != nil || request.OpCode != dhcpv4.OpcodeBootRequest || request.HWType != iana.HWTypeEthernet || len(request.ClientHWAddr) != 6 {
		return nil, nil
	}
	reply, err := dhcpv4.NewReplyFromRequest(request, dhcpv4.WithOption(dhcpv4.OptServerIdentifier(d.Own.AsSlice())))
	if err != nil {
		return nil, nil
	}
	boot, kind := d.bootFor(request), request.MessageType()
	switch {
	case port == BootPort && boot.file != "" && (kind == dhcpv4.MessageTypeRequest || kind == dhcpv4.MessageTypeInform):
		reply.UpdateOption(dhcpv4.OptMessageType(dhcpv4.MessageTypeAck))
		d.addBoot(reply, request, boot, true)
		return reply.ToBytes(), peer
	case port == BootPort:
		return nil, nil
	case d.Leases != nil && d.Leases.answer(request, reply, d.Own):
		if boot.file != "" && reply.MessageType() != dhcpv4.MessageTypeNak {
			d.addBoot(reply, request, boot, false)
		}
	case d.Leases == nil && boot.file != "" && kind == dhcpv4.MessageTypeDiscover:
		reply.UpdateOption(dhcpv4.OptMessageType(dhcpv4.MessageTypeOffer))
		d.addBoot(reply, request, boot, true)
	default:
		return nil, nil
	}
	to := destination(request, reply)
	return reply.ToBytes(), to
}

type boot struct {
	file, class string
	bios        bool
}

// bootFor gives iPXE the script, and not itself again.
func (d *DHCP) bootFor(request *dhcpv4.DHCPv4) (b boot) {
	class, _, _ := strings.Cut(request.ClassIdentifier(), ":")
	if d.LeasesOnly || class != pxeClass && class != httpClass {
		return b
	}
	firmware := iana.INTEL_X86PC
	if listed := request.ClientArch(); len(listed) > 0 {
		firmware = listed[0]
	}
	arch, loader := loaderFor(firmware)
	blocker := ""
	switch {
	case arch == "":
		blocker = "its firmware is of the type " + firmware.String() + ", and images are for x86-64 or arm64"
	case !slices.Contains(d.Arches, arch):
		blocker = "there is no image for " + arch + ": build one with --format=pxe --arch=" + arch + ", and start the server again"
	case isAbleIPXE(request):
		b = boot{file: d.URL + ScriptPath, class: class}
	case class == httpClass:
		b = boot{file: d.URL + LoaderPath + loader, class: class}
	default:
		b = boot{file: loader, class: class, bios: firmware == iana.INTEL_X86PC}
	}
	d.Seen(request.ClientHWAddr, blocker)
	return b
}

// loaderFor returns nothing for a firmware that no image suits.
func loaderFor(firmware iana.Arch) (arch, loader string) {
	switch firmware {
	case iana.INTEL_X86PC:
		return cpuarch.AMD64, image.PXEBIOSLoader
	case iana.EFI_X86_64, iana.EFI_BC, iana.EFI_X86_64_HTTP:
		return cpuarch.AMD64, image.PXEUEFILoader
	case iana.EFI_ARM64, iana.EFI_ARM64_HTTP:
		return cpuarch.ARM64, image.PXEARM64Loader
	}
	return "", ""
}

// isAbleIPXE does not hold for the cut-down iPXE in some cards, which gets a whole one. The version
// is no guide: builds of any age report 1.0.0.
func isAbleIPXE(request *dhcpv4.DHCPv4) bool {
	features := map[byte][]byte{}
	for list := request.Options.Get(ipxeOption); len(list) >= 2; {
		end := min(len(list), 2+int(list[1]))
		features[list[0]], list = list[2:end], list[end:]
	}
	return bytes.Contains(request.Options.Get(dhcpv4.OptionUserClassInformation), []byte("iPXE")) &&
		features[ipxeHTTP] != nil && (features[ipxeBzImage] != nil || features[ipxeEFI] != nil)
}

func (d *DHCP) addBoot(reply, request *dhcpv4.DHCPv4, b boot, asProxy bool) {
	reply.ServerIPAddr, reply.BootFileName = d.Own.AsSlice(), b.file
	// In a lease, PXE's class would send the firmware to ask a second time.
	if asProxy || b.class == httpClass {
		reply.UpdateOption(dhcpv4.OptClassIdentifier(b.class))
	}
	if id := request.Options.Get(dhcpv4.OptionClientMachineIdentifier); asProxy && len(id) == 17 {
		reply.UpdateOption(dhcpv4.OptGeneric(dhcpv4.OptionClientMachineIdentifier, id))
	}
	if asProxy && b.bios {
		reply.UpdateOption(dhcpv4.OptGeneric(dhcpv4.OptionVendorSpecificInformation, skipDiscovery))
	}
}

func destination(request, reply *dhcpv4.DHCPv4) net.Addr {
	switch {
	case !request.GatewayIPAddr.IsUnspecified():
		reply.SetBroadcast() // The machine has no address for the relay to send to.
		return &net.UDPAddr{IP: request.GatewayIPAddr, Port: DHCPPort}
	case !request.ClientIPAddr.IsUnspecified() && reply.MessageType() != dhcpv4.MessageTypeNak:
		return &net.UDPAddr{IP: request.ClientIPAddr, Port: clientPort}
	}
	return &net.UDPAddr{IP: net.IPv4bcast, Port: clientPort}
}
