// Package netboot is the network-boot service: it leads a machine from its firmware's first packet
// to a Node.
package netboot

import (
	"context"
	"errors"
	"fmt"
	"io"
	"maps"
	"net"
	"net/http"
	"net/netip"
	"path/filepath"
	"slices"
	"sync"
	"time"

	"golang.org/x/sync/errgroup"
	"k8s.io/apimachinery/pkg/util/wait"

	"imgbuild/internal/text/problem"
	"imgbuild/pkg/internal/cluster/client"
	"imgbuild/pkg/internal/cluster/clusterdir"
	"imgbuild/pkg/internal/image/personalize"
	"imgbuild/pkg/internal/image/sealingkey"
	"imgbuild/pkg/internal/netboot/installs"
	"imgbuild/pkg/internal/netboot/pxe"
	"imgbuild/pkg/internal/netboot/statuspage"
)

// The server's files, in the cluster's secrets/.
const (
	stateFile  = "serve.db"
	socketFile = "serve.sock"
)

// Options are the flags, as they were typed.
type Options struct {
	Cluster, Interface, Images string
	HTTPPort                   uint16
	// Releases is a repository to serve too, or empty.
	Releases string
	// Status is the HOST:PORT of the status page.
	Status string
	// Site goes into every machine's config. It has no Cluster.
	Site   personalize.Options
	Limits installs.Limits
	// TrustLAN gives the secrets in a worker's config to whoever shows its MAC.
	TrustLAN bool
	// LeaseRange makes it a DHCP server of its own.
	LeaseRange, LeaseGateway string
	LeaseDNS                 []string
}

type server struct {
	options Options
	cluster *clusterdir.Cluster
	api     *client.API
	site    *personalize.Site
	images  images
	// sealingKey is nil unless an image is sealed.
	sealingKey *sealingkey.Key
	link       pxe.Link
	url        string
	fleet      *installs.Rollout
	leases     *pxe.Leases
	// rendering bounds the configs that are made at one time.
	rendering chan struct{}

	logMutex sync.Mutex
	log      io.Writer
}

// Run serves until ctx ends. It checks all that it can before it answers any machine.
func Run(ctx context.Context, options Options, log io.Writer) error {
	s := &server{options: options, log: log, rendering: make(chan struct{}, 4)}
	defer func() { s.images.close() }()
	if err := s.load(); err != nil {
		return err
	}
	dir, err := s.cluster.PrivateDir()
	if err != nil {
		return err
	}
	if s.fleet, err = installs.Open(filepath.Join(dir, stateFile), options.Limits, s.say); err != nil {
		return err
	}
	err = errors.Join(s.cluster.HandOver(filepath.Join(dir, stateFile)), s.restoreLeases())
	if err == nil {
		err = s.serve(ctx, dir)
	}
	return errors.Join(err, s.fleet.Close())
}

func (s *server) load() error {
	var clusterErr, siteErr, imagesErr, linkErr error
	if s.cluster, clusterErr = clusterdir.Open(s.options.Cluster); clusterErr == nil {
		s.api, clusterErr = s.cluster.API()
	}
	s.site, siteErr = personalize.Load(s.options.Site)
	s.images, imagesErr = openImages(s.options.Images)
	if s.link, linkErr = pxe.FindLink(s.options.Interface); linkErr == nil {
		s.url = "http://" + netip.AddrPortFrom(s.link.Address.Addr(), s.options.HTTPPort).String()
		s.leases, linkErr = newLeases(s.options, s.link)
	}
	if err := errors.Join(clusterErr, siteErr, imagesErr, linkErr, checkReleases(s.options.Releases)); err != nil {
		return err
	}
	if err := s.loadSealingKey(); err != nil {
		return err
	}
	var errs []error
	for _, image := range s.images {
		_, err := s.site.RenderFor(image.info, image.embedded)
		errs = append(errs, err)
	}
	return errors.Join(errs...)
}

// loadSealingKey finds the key that a sealed image's orders must be signed with.
func (s *server) loadSealingKey() (err error) {
	if !slices.ContainsFunc(slices.Collect(maps.Values(s.images)), (*servedImage).isSealed) {
		return nil
	}
	if s.sealingKey, err = s.site.InCluster(s.cluster).SealingKey(); err == nil {
		s.site = s.site.WithSealingKey(s.sealingKey)
	}
	return err
}

func (s *server) say(line string) {
	s.logMutex.Lock()
	defer s.logMutex.Unlock()
	fmt.Fprintln(s.log, time.Now().Format(time.TimeOnly), line)
}

func (s *server) serve(ctx context.Context, privateDir string) error {
	inventory := &inventoryWatch{server: s}
	if err := inventory.start(); err != nil {
		return err
	}
	dhcp, dhcpErr := s.link.ListenUDP(ctx, pxe.DHCPPort)
	boot, bootErr := s.link.ListenUDP(ctx, pxe.BootPort)
	tftp, tftpErr := s.link.ListenUDP(ctx, pxe.TFTPPort)
	machines, machinesErr := s.link.ListenTCP(ctx, s.options.HTTPPort)
	orders, ordersErr := s.listenForOrders(privateDir)
	status, statusErr := new(net.ListenConfig).Listen(ctx, "tcp", s.options.Status)
	if statusErr != nil {
		statusErr = problem.Errorf("--status: %w", statusErr).WithRemedy("choose another address")
	}
	closeAll := func() {
		for _, socket := range []io.Closer{dhcp, boot, tftp, machines, orders, status} {
			if socket != nil {
				_ = socket.Close()
			}
		}
	}
	defer closeAll()
	if err := errors.Join(dhcpErr, bootErr, tftpErr, machinesErr, ordersErr, statusErr); err != nil {
		return err
	}

	group, running := errgroup.WithContext(ctx)
	firmware := &pxe.DHCP{Arches: s.images.arches(), Own: s.link.Address.Addr(), URL: s.url, Leases: s.leases,
		Seen: func(mac net.HardwareAddr, blocker string) { s.fleet.Notice(mac.String(), blocker) }}
	group.Go(func() error { return firmware.Serve(dhcp, pxe.DHCPPort) })
	group.Go(func() error { return firmware.Serve(boot, pxe.BootPort) })
	loaders := pxe.NewTFTP(s.loaders())
	go func() { _ = loaders.Serve(tftp) }() // It ends only with Shutdown.
	onLoopback := status.Addr().(*net.TCPAddr).IP.IsLoopback()
	for listener, handler := range map[net.Listener]http.Handler{
		machines: s.machineRoutes(), orders: orderRoutes(s.fleet), status: statuspage.New(s.cluster.NodeConfig().Name, s.fleet.Status, onLoopback),
	} {
		group.Go(func() error { return serveHTTP(running, listener, handler) })
	}
	group.Go(func() error { return repeat(running, time.Second, inventory.look) })
	group.Go(func() error { return repeat(running, time.Second, s.flusher()) })
	group.Go(func() error { return s.watchCluster(running) })
	s.greet(status.Addr())

	<-running.Done()
	go loaders.Shutdown() // It waits for machines that have stalled.
	closeAll()
	if err := group.Wait(); ctx.Err() == nil {
		return err
	}
	return nil
}

func (s *server) greet(status net.Addr) {
	mode := "beside the site's DHCP server"
	if s.leases != nil {
		mode = fmt.Sprintf("as the DHCP server for %s-%s", s.leases.First, s.leases.Last)
	}
	s.say(fmt.Sprintf("Serving %s on %s (%s), %s. The status page is http://%s/", s.images, s.link.Name, s.link.Address.Addr(), mode, status))
	if s.options.Releases != "" {
		s.say("The releases are at " + s.url + releasesPath)
	}
}

// flusher says a failure once. A machine gets no order that could not be stored.
func (s *server) flusher() func() {
	failing := false
	return func() {
		err := s.fleet.Flush()
		if err != nil && !failing {
			s.say(err.Error())
		}
		failing = err != nil
	}
}

// repeat does work at each interval until ctx ends.
func repeat(ctx context.Context, interval time.Duration, work func()) error {
	wait.Until(work, interval, ctx.Done())
	return nil
}
