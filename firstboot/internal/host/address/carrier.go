package address

import (
	"errors"
	"net"
	"strings"

	"github.com/vishvananda/netlink"
	"golang.org/x/sys/unix"

	"imgbuild/internal/api/diagnosis"
)

// HasCarrier goes by the driver's word. The flag "running" follows it only when the kernel has had the time.
func HasCarrier(device netlink.Link) bool {
	return device.Attrs().RawFlags&(unix.IFF_LOWER_UP|unix.IFF_RUNNING) != 0
}

// WhyNoLink explains interfaces that have no carrier. Only one that is up can tell anything about its cable.
func WhyNoLink(devices ...netlink.Link) diagnosis.Diagnosis {
	var up, down []string
	for _, device := range devices {
		if attrs := device.Attrs(); attrs.Flags&net.FlagUp != 0 {
			up = append(up, attrs.Name)
		} else {
			down = append(down, attrs.Name)
		}
	}
	if len(up) > 0 {
		return diagnosis.New(diagnosis.NoLink, "check the cable and the switch", "there is no link on %s", strings.Join(up, ", "))
	}
	const remedy = "wait if the machine is short of CPU, and otherwise check its network settings"
	return diagnosis.New(diagnosis.NoLink, remedy, "the system has not brought up %s yet", strings.Join(down, ", "))
}

func errNoLink(devices ...netlink.Link) error {
	why := WhyNoLink(devices...)
	return errors.New(why.Cause + ": " + why.Remedy)
}
