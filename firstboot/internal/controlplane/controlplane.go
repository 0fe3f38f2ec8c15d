// Package controlplane makes this machine a control plane and keeps it one: it founds the
// cluster or joins it, follows the cluster's settings, and obeys the member port.
//
// One goroutine does all of it, a step at a time. Which step is in a record on disk, and each
// step can be repeated from its start, so a power cut or an operator's order may end any of
// them at any point. Nothing here deletes etcd's data.
package controlplane

import (
	"context"
	"errors"
	"net"
	"net/netip"

	"imgbuild/firstboot/internal/controlplane/etcd"
	"imgbuild/firstboot/internal/controlplane/kubeadm"
	"imgbuild/firstboot/internal/controlplane/memberserver"
	"imgbuild/firstboot/internal/status"
	"imgbuild/internal/api/clusterspec"
	"imgbuild/internal/api/clustertls"
	"imgbuild/internal/api/joinfile"
	"imgbuild/internal/api/memberapi"
	"imgbuild/internal/text/problem"
	"imgbuild/pkg/nodeconfig"
)

// Options describes this machine. Adopt and StartKubelet are not called once Ensure has returned.
type Options struct {
	// Name is what the machine calls itself. Its row's name wins until it has held etcd data.
	Name     string
	Hardware clusterspec.Hardware
	// Live machines keep nothing.
	Live bool
	// NodeCIDR, if set, has the address to serve on when neither row nor endpoint gives one.
	NodeCIDR netip.Prefix
	// Cluster serves for an image that has no Spec.
	Cluster nodeconfig.Cluster
	Report  *status.Reporter
	// PodImage returns the versions of the static pods. Serves is told when they have come up with them.
	PodImage func() nodeconfig.Image
	Serves   func(nodeconfig.Image)
	// GuardClock fails while the time is not one to sign certificates at.
	GuardClock func(context.Context) error
	// Adopt is told, before the kubelet starts, the name to go by and the Spec in force.
	Adopt func(name string, spec clusterspec.Spec) error
	// StartKubelet is called once /etc/kubernetes/kubelet.conf is in place. The server in
	// that file is this machine's own address. It waits for the pods' images.
	StartKubelet func(context.Context) error
}

// Ensure returns once the API server answers and nodes can join, however long that takes, and
// reports meanwhile what it waits for. After an error it may be called again.
//
// After a success it goes on in the background until ctx ends, and reports through notices.
func Ensure(ctx context.Context, options Options) error {
	s, err := newSupervisor(options)
	if err != nil {
		return err
	}
	listener, err := net.Listen("tcp", ":"+memberapi.Port)
	if err != nil {
		return problem.Errorf("cannot serve the member port (%w)", err).WithRemedy("stop the program that has it")
	}
	revoker := newRevoker(s)
	revoker.start(ctx)
	go func() {
		options.Report.Notice("member port", memberserver.Serve(ctx, listener, s.authority, s.backend(revoker)))
	}()

	ended := make(chan struct{})
	go func() {
		defer close(ended)
		s.run(ctx)
	}()
	select {
	case <-s.cameUp:
	case <-ended:
	}
	return ctx.Err()
}

func newSupervisor(options Options) (*supervisor, error) {
	s := &supervisor{options: options, orders: make(chan order), cameUp: make(chan struct{})}
	s.name, s.rollout.mayHaveTurn = options.Name, true
	s.followImage()
	var err error
	if s.machine, err = kubeadm.Open("/"); err != nil {
		return nil, err
	}
	if s.record, err = loadRecord(recordPath, etcd.DataDir); err != nil {
		return nil, err
	}
	if err := s.loadSpec(); err != nil {
		return nil, err
	}
	if s.authority, err = clustertls.LoadAuthority(clustertls.PKIDir); err != nil {
		return nil, err
	}
	forPeers, peersErr := s.authority.Issue(userName, clustertls.ControlPlanes)
	var etcdErr error
	s.peers = memberapi.NewClient(forPeers, []string{joinfile.Pin(s.authority.Certificate())})
	s.etcd, etcdErr = connectEtcd()
	s.checker = newAPIChecker(certificatePEM(s.authority.Certificate()))
	s.api, err = connect(s.authority, clustertls.Masters, netip.AddrPortFrom(etcd.Local, s.spec.port))
	return s, errors.Join(peersErr, etcdErr, err)
}
