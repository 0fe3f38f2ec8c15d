package upgradenode

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"net"
	"net/netip"
	"slices"

	"imgbuild/firstboot/internal/controlplane"
	"imgbuild/firstboot/internal/kubeapi"
	"imgbuild/firstboot/internal/kubelet"
	"imgbuild/firstboot/internal/upgrade"
	"imgbuild/internal/sys/fileio"
)

// hopelessRestarts is more than any passing trouble costs a unit.
const hopelessRestarts = 10

// units are in the order in which each needs the one before.
var units = []string{"containerd.service", "imgbuild-firstboot.service", kubelet.Unit}

// Observe says how the node is, beside how it was before if that is given.
func (n Node) Observe(ctx context.Context, before *upgrade.Health) (now upgrade.Health) {
	for _, unit := range units {
		if before != nil && !slices.Contains(before.Units, unit) {
			continue
		}
		if err := n.checkUnit(ctx, unit); err == nil {
			now.Units = append(now.Units, unit)
		} else if restarts, _ := n.Host.Restarts(ctx, unit); restarts >= hopelessRestarts && !now.Crashing {
			now.Fault, now.Crashing = fmt.Sprintf("%s kept exiting: %s", unit, n.lastWords(ctx, unit)), true
		} else {
			now.Fault = cmp.Or(now.Fault, err.Error())
		}
	}
	node, err := n.object(ctx, "")
	now.Joined = !errors.Is(err, errNotJoined)
	switch {
	case err != nil && !errors.Is(err, kubeapi.ErrRejected) && n.isControlPlane() && n.shouldServe(ctx):
		now.NotReady = "its API server did not come up"
	case err != nil || node == nil:
	case node.Status.NodeInfo.BootID != fileio.Text(n.Root, "proc/sys/kernel/random/boot_id"):
		now.NotReady = "the kubelet did not report"
	case node.Ready().Status != "True":
		now.NotReady = cmp.Or(node.Ready().Message, "it gives no reason")
	default:
		now.Ready = true
	}
	if macs := n.addressedMACs(); before != nil {
		now.NoNetwork = err != nil && before.MAC != "" && !slices.Contains(macs, before.MAC)
	} else if len(macs) > 0 {
		now.MAC = macs[0]
	}
	return now
}

func (n Node) checkUnit(ctx context.Context, unit string) error {
	if state, err := n.Host.ActiveState(ctx, unit); err != nil || state != "active" {
		return fmt.Errorf("%s did not start", unit)
	}
	if unit == kubelet.Unit {
		if err := kubelet.CheckHealth(ctx, n.Root); err != nil {
			return fmt.Errorf("the kubelet was not healthy (%w)", err)
		}
	}
	return nil
}

func (n Node) lastWords(ctx context.Context, unit string) string {
	log, _ := n.Host.Run(ctx, "journalctl", "--boot", "--unit", unit, "--lines", "200", "--output", "cat", "--no-pager") // The fault alone must do.
	return cmp.Or(kubelet.LastError(log), "see 'journalctl --boot=-1 -u "+unit+"'")
}

// shouldServe tells a control plane that is broken from one whose peers are off.
func (n Node) shouldServe(ctx context.Context) bool {
	endpoint, several := controlplane.Endpoint(n.Root)
	if !several {
		return true
	}
	_, err := n.object(ctx, "https://"+endpoint)
	return err == nil
}

// addressedMACs lists the network cards that have an address, by themselves or through a bond or a VLAN.
func (n Node) addressedMACs() (macs []string) {
	links, _ := net.Interfaces()
	isCard := func(mac string) bool {
		return slices.ContainsFunc(links, func(link net.Interface) bool {
			return link.HardwareAddr.String() == mac && fileio.Exists(n.Root, "sys/class/net", link.Name, "device")
		})
	}
	for _, link := range links {
		addresses, _ := link.Addrs()
		if mac := link.HardwareAddr.String(); mac != "" && isCard(mac) && slices.ContainsFunc(addresses, func(address net.Addr) bool {
			prefix, err := netip.ParsePrefix(address.String())
			return err == nil && prefix.Addr().IsGlobalUnicast()
		}) {
			macs = append(macs, mac)
		}
	}
	return macs
}
