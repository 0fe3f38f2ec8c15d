package agent

import (
	"context"
	"errors"
	"net"
	"net/netip"
	"os/exec"
	"syscall"
	"time"

	"github.com/coreos/go-systemd/v22/daemon"
	"golang.org/x/sys/unix"

	"imgbuild/firstboot/internal/controlplane"
	"imgbuild/firstboot/internal/diagnose"
	"imgbuild/firstboot/internal/diagnose/netcheck"
	"imgbuild/firstboot/internal/host/address"
	"imgbuild/firstboot/internal/host/clock"
	"imgbuild/firstboot/internal/host/systemd"
	"imgbuild/firstboot/internal/identity"
	"imgbuild/firstboot/internal/join"
	"imgbuild/firstboot/internal/kubeapi"
	"imgbuild/firstboot/internal/kubelet/manager"
	"imgbuild/firstboot/internal/kubelet/nodeip"
	"imgbuild/firstboot/internal/nodesync"
	"imgbuild/firstboot/internal/nodesync/hostconfig"
	"imgbuild/firstboot/internal/upgrade"
	"imgbuild/internal/sys/command"
	"imgbuild/internal/sys/dial"
	"imgbuild/internal/sys/guestinfo"
	"imgbuild/internal/text/problem"
)

// host is all that the agent does to a machine other than through files and the network.
type host interface {
	clock.System
	diagnose.Host
	hostconfig.Lines
	identity.Host
	join.Host
	manager.Host
	nodeip.Host
	nodesync.Host
	upgrade.Host
	FeedWatchdog()
	EnsureControlPlane(ctx context.Context, options controlplane.Options) error
}

type realHost struct {
	systemd.Manager
	clock.Kernel
}

func (realHost) FeedWatchdog() { _, _ = daemon.SdNotify(false, daemon.SdNotifyWatchdog) } // It fails only if nobody listens.

func (realHost) CheckNetwork(ctx context.Context, target netcheck.Target) netcheck.Result {
	return netcheck.Walk(ctx, target)
}

func (realHost) LimitMTU(peer netip.Addr, mtu int) (bool, error) { return netcheck.LimitMTU(peer, mtu) }

func (realHost) OwnAddresses() []netip.Addr { return netcheck.Addresses() }

func (realHost) SetHostname(name string) error { return unix.Sethostname([]byte(name)) }

// Addresses lists the machine's own, in the kernel's order of links.
func (realHost) Addresses() ([]netip.Addr, error) {
	found, err := net.InterfaceAddrs()
	var addresses []netip.Addr
	for _, own := range found {
		if prefix, err := netip.ParsePrefix(own.String()); err == nil && prefix.Addr().IsGlobalUnicast() {
			addresses = append(addresses, prefix.Addr())
		}
	}
	return addresses, err
}

// HoldAddress keeps an address on the machine until it is released. One that was there
// before may be DHCP's, and stays.
func (realHost) HoldAddress(ctx context.Context, wanted, pods netip.Prefix) (release func() error, err error) {
	wasThere := address.IsLocal(wanted.Addr())
	ctx, stop := context.WithCancel(ctx)
	if err := address.Hold(ctx, wanted, pods); err != nil {
		stop()
		return nil, err
	}
	return func() error {
		stop()
		if wasThere {
			return nil
		}
		return address.Release(wanted.Addr())
	}, nil
}

func (realHost) AbandonAddress(former netip.Addr) error { return address.Abandon(former) }

func (realHost) Answers(ctx context.Context, neighbour netip.Addr) bool {
	return address.Answers(ctx, neighbour)
}

func (realHost) Neighbours(pods netip.Prefix) []netip.Addr { return address.Neighbours(pods) }

func (realHost) Reaches(ctx context.Context, endpoint string) error {
	conn, err := dial.Within(5*time.Second)(ctx, "tcp", endpoint)
	switch {
	case err == nil:
		return conn.Close()
	case errors.Is(err, syscall.ECONNREFUSED):
		return nil
	}
	return errors.New(problem.Of(kubeapi.NetworkProblem(err)).Cause)
}

func (realHost) Run(ctx context.Context, program string, args ...string) (string, error) {
	cmd := exec.CommandContext(ctx, program, args...)
	cmd.WaitDelay = 5 * time.Second
	return command.Output(cmd)
}

func (realHost) Guestinfo(key string) (string, error) { return guestinfo.Get(key) }

func (realHost) EnsureControlPlane(ctx context.Context, options controlplane.Options) error {
	return controlplane.Ensure(ctx, options)
}
