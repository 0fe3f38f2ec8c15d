// Package controlplane founds a cluster on this machine, and brings it back at each boot.
//
// Apart from the CAs and etcd's data, which it never writes or removes, everything on a
// control plane follows from one kubeadm config. So there are two steps, making the files
// and filling the API, and each ends by recording the config that it was done for. A step
// without that record is done again from its start, which is all that a power cut needs.
package controlplane

import (
	"context"
	"fmt"
	"net/netip"

	"imgbuild/pkg/nodeconfig"
)

// Options describes this control plane.
type Options struct {
	// Name is the node's name.
	Name    string
	Cluster nodeconfig.Cluster
	Image   nodeconfig.Image
	// StartKubelet is called once /etc/kubernetes/kubelet.conf and the static pods are in
	// place. The server in that file is this machine's own address.
	StartKubelet func(context.Context) error
	// Progress receives a phrase for each step that takes time. It may be nil.
	Progress func(string)
}

// Ensure returns once the API server answers and nodes can join. The container images
// must have been imported. After an error it may be called again.
//
// After a success it keeps an IP endpoint on this machine until ctx ends, so ctx must
// last as long as the program.
func Ensure(ctx context.Context, options Options) (err error) {
	if options.Progress == nil {
		options.Progress = func(string) {}
	}
	host := machine{root: "/"}
	if err := host.checkAuthorities(); err != nil {
		return err
	}

	holding, stopHolding := context.WithCancel(ctx)
	defer func() {
		if err != nil {
			stopHolding() // the next call starts again
		}
	}()
	local, err := localEndpoint(holding, options)
	if err != nil {
		return err
	}
	config := newKubeadmConfig(options, local)

	if !host.hasFilesFor(config) {
		options.Progress("making the control plane's certificates and static pods")
		if err := host.makeFiles(ctx, config); err != nil {
			return err
		}
	}
	if err := options.StartKubelet(ctx); err != nil {
		return err
	}

	options.Progress(fmt.Sprintf("waiting for the API server on %s", local))
	client, err := waitForAPI(ctx, host)
	if err != nil {
		return err
	}
	defer client.Close()
	if founded, err := isFounded(ctx, client, config); err != nil || founded {
		return err
	}
	options.Progress("setting up the cluster for nodes to join")
	return found(ctx, host, config)
}

// localEndpoint returns where the API server listens on this machine.
func localEndpoint(ctx context.Context, options Options) (netip.AddrPort, error) {
	site, err := parseSite(options.Cluster)
	if err != nil {
		return netip.AddrPort{}, fmt.Errorf("the cluster's settings in %s are damaged (%w): build the image again", nodeconfig.ConfigPath, err)
	}
	address := site.endpoint
	if address.IsGlobalUnicast() {
		options.Progress(fmt.Sprintf("taking the address %s", address))
		err = claimAndHold(ctx, site)
	} else {
		address, err = ownAddress(ctx, site)
	}
	return netip.AddrPortFrom(address, site.port), err
}
