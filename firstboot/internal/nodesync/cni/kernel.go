package cni

import (
	"context"
	_ "embed"
	"errors"
	"fmt"
	"net"
	"net/netip"
	"os"
	"strings"
	"text/template"
	"time"

	"github.com/vishvananda/netlink"

	"imgbuild/internal/api/attachment"
	"imgbuild/internal/sys/command"
	"imgbuild/internal/sys/fileio"
	"imgbuild/internal/sys/hostnet"
)

const (
	// rulesPath has the rules last loaded, and so tells a restarted agent that there are some.
	rulesPath = "/run/imgbuild/masquerade.nft"
	// reloadEvery brings the rules back after a firewall's 'flush ruleset'.
	reloadEvery = time.Minute
)

var (
	//go:embed masquerade.nft.tmpl
	masqueradeText     string
	masqueradeTemplate = template.Must(template.New("masquerade").Parse(masqueradeText))

	// thisNamespace opens a socket for each request.
	thisNamespace = &netlink.Handle{}
)

// kernel is the links, routes and packet filter of the running system.
type kernel struct {
	// uplinkMTU is the last that was seen.
	uplinkMTU int
	loaded    time.Time
}

// followUplink notes the uplink's MTU and routes the service range to it. No packet takes
// that route, but without a default one the kernel refuses a connection to a Service
// before kube-proxy's rules see it.
func (k *kernel) followUplink(own netip.Addr, services netip.Prefix) error {
	uplink, err := hostnet.Uplink(thisNamespace, own)
	if err != nil || uplink == nil || uplink.Flags&net.FlagUp == 0 {
		return unlessInterrupted(err)
	}
	if uplink.Flags&net.FlagLoopback == 0 {
		k.uplinkMTU = uplink.MTU
	}
	if !services.IsValid() {
		return nil
	}
	return keepRoutes(hostnet.ServiceRoute, hostnet.Route{To: services, Link: uplink.Index})
}

// masquerade hides pods behind the node's address from all that is outside the pod subnet.
// The zero subnet removes the rules.
func (k *kernel) masquerade(ctx context.Context, pods netip.Prefix) error {
	if !pods.IsValid() && !fileio.Exists(rulesPath) {
		return nil
	}
	var rules strings.Builder
	if err := masqueradeTemplate.Execute(&rules, pods); err != nil {
		return err
	}
	changed, err := fileio.Keep(rulesPath, []byte(rules.String()), 0o644)
	if err != nil || !changed && time.Since(k.loaded) < reloadEvery {
		return err
	}
	ctx, cancel := context.WithTimeout(ctx, time.Minute)
	defer cancel()
	if err := command.Run(ctx, "nft", "--file", rulesPath); err != nil {
		k.loaded = time.Time{}
		return fmt.Errorf("cannot set up masquerading for pods: %w", err)
	}
	k.loaded = time.Now()
	if !pods.IsValid() {
		return fileio.Remove(rulesPath)
	}
	return nil
}

// removePolicyRules clears up after imgbuild-routes, which leaves its rules when it stops. Its folder shows that it has run.
func removePolicyRules(ctx context.Context) error {
	if !fileio.Exists(string(attachment.NodeDir)) {
		return nil
	}
	if attachment.NodeDir.IsServed() {
		return nil // Its pod has yet to be replaced.
	}
	const table = "table inet " + attachment.Table + "\n"
	if err := command.Feed(ctx, table+"delete "+table, "nft", "--file", "-"); err != nil {
		return fmt.Errorf("cannot remove the NetworkPolicy rules: %w", err)
	}
	return os.RemoveAll(string(attachment.NodeDir))
}

// removePodRoutes clears up after imgbuild-routes, which leaves its routes when it stops.
func removePodRoutes() error { return keepRoutes(hostnet.PodRoutes) }

func keepRoutes(owner hostnet.Owner, wanted ...hostnet.Route) error {
	table, err := hostnet.ReadTable(thisNamespace)
	if err == nil {
		_, _, err = table.Keep(thisNamespace, owner, wanted)
	}
	return unlessInterrupted(err)
}

// removeBridgeLink goes by the leases, because other networks call their bridge cni0 too.
func removeBridgeLink() error {
	if !fileio.Exists(leaseDir) {
		return nil
	}
	link, err := netlink.LinkByName(hostnet.Bridge)
	if err == nil {
		err = netlink.LinkDel(link)
	}
	if err != nil && !errors.As(err, &netlink.LinkNotFoundError{}) {
		return fmt.Errorf("cannot remove the bridge %s: %w", hostnet.Bridge, err)
	}
	return os.RemoveAll(leaseDir)
}

// unlessInterrupted leaves a list that changed while it was read to the next round.
func unlessInterrupted(err error) error {
	if errors.Is(err, netlink.ErrDumpInterrupted) {
		return nil
	}
	return err
}
