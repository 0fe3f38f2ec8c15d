// Package controlplane makes this machine a control plane and keeps it one: it bootstraps the
// cluster or joins it, follows the cluster's settings, and obeys the member port.
//
// One goroutine does all of it, a step at a time. Which step is in a record on disk, and each
// step can be repeated from its start, so a power cut or an operator's order may end any of
// them at any point. Nothing here deletes etcd's data.
//
// Calls go one way, from the top of this list down:
//
//	port                                     the orders and questions that come in on the member port
//	supervisor                               the loop, which picks the step
//	bootstrapper, joiner, restorer, member   one for each step
//	settings, certificates, membership,
//	maintenance, turn                        the duties of a member
//	pods, place, peers                       the static pods, the name and address, the other control planes
//	store, system                            what the machine remembers, and all that is outside this package
package controlplane

import (
	"context"
	"net"
	"net/netip"
	"path/filepath"

	"imgbuild/firstboot/internal/controlplane/kubeadm"
	"imgbuild/firstboot/internal/controlplane/memberserver"
	"imgbuild/firstboot/internal/host/systemd"
	"imgbuild/firstboot/internal/status"
	"imgbuild/internal/api/clusterspec"
	"imgbuild/internal/api/clustertls"
	"imgbuild/internal/api/memberapi"
	"imgbuild/internal/text/problem"
	"imgbuild/pkg/nodeconfig"
)

// Options describes this machine.
type Options struct {
	Root string
	// Name is what the machine calls itself. Its row's name wins until it has held etcd data.
	Name     string
	Hardware clusterspec.Hardware
	// Live machines keep nothing.
	Live bool
	// NodeCIDR, if set, has the address to serve on when neither row nor endpoint gives one.
	NodeCIDR netip.Prefix

	Report   *status.Reporter
	Kubelet  Kubelet
	Versions PodVersions
	Clock    Clock
	// Heartbeat is called at the start of each step.
	Heartbeat func()
}

// Kubelet runs the static pods. Once Ensure has returned, only Restart is called.
type Kubelet interface {
	// Configure is told, before Start, the name to go by and the Spec in force.
	Configure(name string, spec clusterspec.Spec) error
	// Start is called once /etc/kubernetes/kubelet.conf is in place. It waits for the pods' images.
	Start(context.Context) error
	Restart(context.Context) error
}

// PodVersions decides which Kubernetes and etcd the static pods run.
type PodVersions interface {
	Wanted() nodeconfig.Image
	// Serving is told when the pods have come up with those versions.
	Serving(nodeconfig.Image)
}

// Clock fails its Check while the time is not one to sign certificates at.
type Clock interface{ Check() error }

// Ensure returns once the API server answers and nodes can join, however long that takes, and
// reports meanwhile what it waits for. After an error it may be called again.
//
// After a success it goes on in the background until ctx ends, and reports through notices.
func Ensure(ctx context.Context, options Options) error {
	if err := installAuthorities(ctx, options.Root, systemd.Manager{}); err != nil {
		return err
	}
	machine, err := kubeadm.Open(options.Root)
	if err != nil {
		return err
	}
	stored, err := openStore(options)
	if err != nil {
		return err
	}
	authority, err := clustertls.LoadAuthority(filepath.Join(options.Root, clustertls.PKIDir))
	if err != nil {
		return err
	}
	sys, err := realSystem(options.Root, machine, authority, stored.spec.port)
	if err != nil {
		return err
	}
	listener, err := net.Listen("tcp", ":"+memberapi.Port)
	if err != nil {
		return problem.Errorf("cannot serve the member port (%w)", err).WithRemedy("stop the program that has it")
	}
	s, revoker := newSupervisor(options, stored, sys), newRevoker(stored, sys)
	revoker.start(ctx)
	go func() {
		options.Report.Notice("member port", memberserver.Serve(ctx, listener, authority, port{s}.backend(revoker)))
	}()

	ended := make(chan struct{})
	go func() {
		defer close(ended)
		s.run(ctx)
	}()
	select {
	case <-stored.cameUp:
	case <-ended:
	}
	return ctx.Err()
}
