package rehearse

import (
	"context"
	"errors"
	"fmt"
	"net"
	"net/netip"
	"os"
	"path/filepath"
	"time"

	"github.com/insomniacslk/dhcp/dhcpv4/server4"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/util/wait"

	"imgbuild/internal/api/clusterstate"
	"imgbuild/internal/sys/netns"
	"imgbuild/internal/sys/nsnode"
	"imgbuild/pkg/internal/cluster/client"
	"imgbuild/pkg/internal/cluster/clusterdir"
	"imgbuild/pkg/internal/image"
	"imgbuild/pkg/internal/image/personalize"
	"imgbuild/pkg/internal/netboot/pxe"
	"imgbuild/pkg/internal/vm"
	"imgbuild/pkg/nodeconfig"
)

// The addresses of every stage. Its LAN touches no other network, so they cannot clash.
var (
	subnet   = netip.MustParsePrefix("192.168.199.0/24")
	hostIP   = netip.MustParseAddr("192.168.199.1")
	endpoint = netip.MustParseAddr("192.168.199.10")
)

const (
	controlPlaneName = "cp"
	// foundTimeout suits a control plane that shares its cores with an emulated guest.
	foundTimeout = 10 * time.Minute
)

// stage is the world of one scenario.
type stage struct {
	*rehearsal
	name, dir string
	// worker is the image that the guests boot.
	worker  testedImage
	lan     *netns.LAN
	cluster *clusterdir.Cluster
	api     *client.API
	plane   nsnode.Machine
	// planeBoot is nil while the control plane is off.
	planeBoot *nsnode.Boot
	guests    []*guest
	// began and readyAt bound the time to Ready.
	began, readyAt time.Time
	closers        []func() error
}

// newStage returns a stage that must be closed, also with an error.
func newStage(ctx context.Context, r *rehearsal, name string, worker testedImage) (*stage, error) {
	s := &stage{rehearsal: r, name: name, worker: worker, dir: filepath.Join(r.dir, name)}
	s.closers = append(s.closers, func() error { return os.RemoveAll(s.dir) })
	for _, step := range []func() error{s.makeLAN, s.makeCluster, s.makeControlPlane, s.startControlPlane} {
		if err := errors.Join(ctx.Err(), step()); err != nil {
			return s, err
		}
	}
	return s, nil
}

func (s *stage) close() (err error) {
	for _, g := range s.guests {
		g.powerCut()
	}
	err = s.stopControlPlane()
	for i := range s.closers {
		err = errors.Join(err, s.closers[len(s.closers)-1-i]())
	}
	return err
}

func (s *stage) sayf(format string, args ...any) {
	fmt.Fprintf(s.Progress, "%s: %s\n", s.name, fmt.Sprintf(format, args...))
}

func (s *stage) elapsed() time.Duration {
	if s.began.IsZero() {
		return 0
	} else if s.readyAt.IsZero() {
		return time.Since(s.began)
	}
	return s.readyAt.Sub(s.began)
}

func (s *stage) makeLAN() error {
	ns, err := netns.New()
	if err != nil {
		return err
	}
	s.closers = append(s.closers, func() error { ns.Close(); return nil })
	if s.lan, err = netns.OpenLAN(ns); err != nil {
		return err
	}
	if err := s.lan.SetAddress(netip.PrefixFrom(hostIP, subnet.Bits())); err != nil {
		return err
	}
	return s.serveDHCP()
}

// listen opens a free port for the guests.
func (s *stage) listen() (listener net.Listener, err error) {
	err = s.lan.Do(func() error {
		listener, err = net.Listen("tcp", hostIP.String()+":0")
		return err
	})
	if err == nil {
		s.closers = append(s.closers, func() error { _ = listener.Close(); return nil }) // Its server may have.
	}
	return listener, err
}

func (s *stage) makeCluster() error {
	dir := filepath.Join(s.dir, "rehearsal")
	settings, err := clusterdir.NewSettings(dir, nodeconfig.Cluster{Endpoint: endpoint.String()})
	if err = errors.Join(err, os.MkdirAll(s.dir, 0o700)); err != nil {
		return err
	}
	if s.cluster, err = clusterdir.Init(dir, settings); err != nil {
		return err
	}
	s.api, err = s.cluster.APIThrough(func(ctx context.Context, network, address string) (conn net.Conn, err error) {
		err = s.lan.Do(func() error {
			conn, err = (&net.Dialer{Timeout: 3 * time.Second}).DialContext(ctx, network, address)
			return err
		})
		return conn, err
	})
	return err
}

func (s *stage) makeControlPlane() error {
	loaded, err := personalize.Load(personalize.Options{Cluster: s.cluster.Dir(), Name: controlPlaneName, InstallTo: "none"})
	if err != nil {
		return err
	}
	config, renderErr := loaded.RenderFor(s.controlPlane.info, s.controlPlane.embedded)
	offset, length, err := image.FindLiveRoot(s.controlPlane.path)
	if err = errors.Join(renderErr, err); err != nil {
		return err
	}
	root, err := nsnode.AttachLoop(s.controlPlane.path, offset, length)
	if err != nil {
		return err
	}
	s.closers = append(s.closers, root.Close)
	s.plane = nsnode.Machine{Dir: filepath.Join(s.dir, controlPlaneName), Device: root.Name(), Hardware: nsnode.NewHardware()}
	return errors.Join(os.Mkdir(s.plane.Dir, 0o700), s.plane.Wipe(config.Ignition))
}

func (s *stage) startControlPlane() error {
	network, err := s.lan.Attach(s.plane.Hardware.MAC)
	if err == nil {
		s.planeBoot, err = s.plane.PowerOn(network)
	}
	return err
}

func (s *stage) stopControlPlane() error {
	boot := s.planeBoot
	s.planeBoot = nil
	if boot == nil {
		return nil
	}
	return boot.PowerCut()
}

// awaitCluster returns once machines can join.
func (s *stage) awaitCluster(ctx context.Context) error {
	err := wait.PollUntilContextTimeout(ctx, time.Second, foundTimeout, true, func(ctx context.Context) (bool, error) {
		public, err := s.api.Kube().ConfigMaps(clusterstate.PublicNamespace).Get(ctx, clusterstate.PublicName, metav1.GetOptions{})
		return err == nil && public.Data[clusterstate.NodeSettingsKey] != "", nil
	})
	if err != nil && ctx.Err() == nil {
		console, _ := os.ReadFile(nsnode.ConsolePath(s.plane.Dir))
		return fmt.Errorf("the control plane did not come up in %s, and last said %q", foundTimeout, lastWord(ownLines(console)))
	}
	return err
}

const firstLease, lastLease = 100, 199

// serveDHCP names no router, as there is nowhere to go.
func (s *stage) serveDHCP() error {
	leases := &pxe.Leases{Subnet: subnet, First: vm.Host(subnet, firstLease), Last: vm.Host(subnet, lastLease),
		Save: func(netip.Addr, pxe.Lease) error { return nil }}
	leases.Restore(map[netip.Addr]pxe.Lease{})
	server := pxe.DHCP{Own: hostIP, Leases: leases, LeasesOnly: true}
	return s.lan.Do(func() error {
		conn, err := server4.NewIPv4UDPConn(netns.BridgeName, &net.UDPAddr{Port: pxe.DHCPPort})
		if err != nil {
			return err
		}
		go func() { _ = server.Serve(conn, pxe.DHCPPort) }() // It ends when conn is closed.
		s.closers = append(s.closers, conn.Close)
		return nil
	})
}
