package initrd

import (
	"context"
	"io"
	"net/http"
	"net/url"
	"slices"
	"strings"
	"time"

	"github.com/insomniacslk/dhcp/dhcpv4"
	"github.com/insomniacslk/dhcp/dhcpv4/nclient4"
	"github.com/insomniacslk/dhcp/iana"
	"github.com/vishvananda/netlink"

	"imgbuild/internal/api/netbootapi"
	"imgbuild/internal/api/sealing"
	"imgbuild/internal/osimage/bootlayout"
	"imgbuild/internal/osimage/configarea"
	"imgbuild/internal/osimage/netconf"
	"imgbuild/internal/text/problem"
)

// bootFromNetwork boots a signed image that iPXE has loaded. Such an image takes no arguments, so it asks DHCP for
// iPXE's script again. That script lies in a PXE image's folder, or on 'imgbuild serve'.
func bootFromNetwork(ctx context.Context, args cmdline, trust sealing.Trust) error {
	if err := startNetwork(ctx, nil); err != nil {
		return err
	}
	var script *url.URL
	err := waitFor(ctx, "a DHCP server that gives iPXE the http URL of boot.ipxe", func() bool {
		script = askForScript(ctx)
		return script != nil
	})
	if err != nil {
		return err
	}
	archive, isServe, err := fetchConfigArchive(ctx, script)
	if isServe {
		return bootServed(ctx, args, script.Scheme+"://"+script.Host)
	} else if err != nil {
		return err
	}
	config, err := openConfig(archive, trust)
	if err != nil {
		return err
	}
	return bootLive(ctx, args, &remoteRoot{from: script.String()}, config)
}

// askForScript sends the DISCOVER of an iPXE that can load UEFI programs by HTTP. It takes no lease.
func askForScript(ctx context.Context) *url.URL {
	const ipxeOption, httpFeature, efiFeature = 175, 0x13, 0x24
	for _, link := range netconf.WiredLinks() {
		if addresses, _ := netlink.AddrList(link, netlink.FAMILY_V4); len(addresses) == 0 {
			continue
		}
		client, err := nclient4.New(link.Attrs().Name, nclient4.WithTimeout(3*time.Second), nclient4.WithRetry(1))
		if err != nil {
			continue
		}
		request, err := dhcpv4.NewDiscovery(link.Attrs().HardwareAddr, dhcpv4.WithBroadcast(true),
			dhcpv4.WithRequestedOptions(dhcpv4.OptionBootfileName), dhcpv4.WithUserClass("iPXE", false),
			dhcpv4.WithOption(dhcpv4.OptClassIdentifier("PXEClient:Arch:00007:UNDI:003010")), dhcpv4.WithOption(dhcpv4.OptClientArch(iana.EFI_X86_64)),
			dhcpv4.WithGeneric(dhcpv4.GenericOptionCode(ipxeOption), []byte{httpFeature, 1, 1, efiFeature, 1, 1}))
		var offer *dhcpv4.DHCPv4
		if err == nil {
			offer, err = client.SendAndRead(ctx, nclient4.DefaultServers, request, func(offer *dhcpv4.DHCPv4) bool { return scriptIn(offer) != nil })
		}
		_ = client.Close()
		if err == nil {
			return scriptIn(offer)
		}
	}
	return nil
}

func scriptIn(offer *dhcpv4.DHCPv4) *url.URL {
	for _, name := range []string{offer.BootFileNameOption(), offer.BootFileName} {
		if address, err := url.Parse(strings.TrimRight(name, "\x00")); err == nil && slices.Contains([]string{"http", "https"}, address.Scheme) {
			return address
		}
	}
	return nil
}

// fetchConfigArchive gets the file beside a script. 'imgbuild serve' has none, and says who it is.
func fetchConfigArchive(ctx context.Context, script *url.URL) (archive []byte, isServe bool, err error) {
	ctx, cancel := context.WithTimeout(ctx, 2*stallTime)
	defer cancel()
	request, err := http.NewRequestWithContext(ctx, http.MethodGet, script.ResolveReference(&url.URL{Path: bootlayout.PXEConfigFile}).String(), nil)
	if err != nil {
		return nil, false, err
	}
	response, err := http.DefaultClient.Do(request)
	if err != nil {
		return nil, false, problem.Errorf("%s does not answer", script.Host).WithRemedy("check the server that DHCP names")
	}
	defer response.Body.Close()
	if response.StatusCode != http.StatusOK {
		return nil, response.Header.Get(netbootapi.ServerHeader) != "",
			problem.Errorf("%s answers %q for %s", script.Host, response.Status, bootlayout.PXEConfigFile).
				WithRemedy("have DHCP give iPXE the URL of the boot.ipxe in the PXE image's folder")
	}
	archive, err = io.ReadAll(io.LimitReader(response.Body, configarea.MaxUnpackedSize))
	return archive, false, err
}
