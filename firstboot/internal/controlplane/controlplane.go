// Package controlplane founds a cluster on this machine, and brings it back at each boot.
//
// Apart from the CAs and etcd's data, which it never writes or removes, everything on a
// control plane follows from one kubeadm config. So there are two steps, making the files
// and filling the API, and each ends by recording the config that it was done for. A step
// without that record is done again from its start, which is all that a power cut needs.
package controlplane

import (
	"context"
	"errors"
	"fmt"
	"io/fs"
	"net"
	"net/netip"
	"os"
	"strconv"

	"imgbuild/firstboot/internal/address"
	"imgbuild/firstboot/internal/nodefile"
	"imgbuild/firstboot/internal/systemd"
	"imgbuild/internal/clusterspec"
	"imgbuild/internal/clusterstate"
	"imgbuild/pkg/nodeconfig"
)

// Options describes this control plane.
type Options struct {
	// Name is the node's name.
	Name    string
	Cluster nodeconfig.Cluster
	Image   nodeconfig.Image
	// Adopt is told, before the kubelet starts, the name to go by and the Spec in force.
	Adopt func(name string, spec clusterspec.Spec) error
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

	spec, err := loadSpec(options.Cluster)
	if err != nil {
		return err
	}
	if err := options.Adopt(options.Name, spec); err != nil {
		return err
	}
	options.Cluster = spec.Cluster

	holding, stopHolding := context.WithCancel(ctx)
	defer func() {
		if err != nil {
			stopHolding() // the next call starts again
		}
	}()
	local, err := localEndpoint(holding, options, spec)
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
	founded, err := isFounded(ctx, client, config)
	if err == nil && !founded {
		options.Progress("setting up the cluster for nodes to join")
		err = found(ctx, host, config, spec.Network)
	}
	if err != nil {
		return err
	}
	if _, err := nodefile.Keep(clusterstate.ControllerNamePath, []byte(options.Name), 0o644); err != nil {
		return err
	}
	return systemd.Manager{}.Start(ctx, clusterstate.ControllerUnit)
}

// localEndpoint returns where the API server listens on this machine.
func localEndpoint(ctx context.Context, options Options, spec clusterspec.Spec) (netip.AddrPort, error) {
	_, portText, splitErr := net.SplitHostPort(spec.Cluster.Endpoint)
	port, portErr := strconv.ParseUint(portText, 10, 16)
	pods, podsErr := netip.ParsePrefix(spec.Cluster.PodSubnet)
	if err := errors.Join(splitErr, portErr, podsErr); err != nil {
		return netip.AddrPort{}, fmt.Errorf("the cluster's settings are damaged (%w): build the image again", err)
	}
	own, ours := spec.VirtualIP()
	if !ours {
		own, err := address.Main(ctx, pods)
		return netip.AddrPortFrom(own, uint16(port)), err
	}
	options.Progress(fmt.Sprintf("taking the address %s", own))
	err := address.Hold(ctx, netip.PrefixFrom(own, own.BitLen()), pods)
	if taken, ok := errors.AsType[*address.TakenError](err); ok {
		err = fmt.Errorf("another machine (%s) already has the cluster's endpoint %s: switch it off, or keep that address out of the DHCP pool", taken.Owner, own)
	}
	return netip.AddrPortFrom(own, uint16(port)), err
}

// loadSpec returns the Spec in force, which at first is the image's.
func loadSpec(cluster nodeconfig.Cluster) (clusterspec.Spec, error) {
	spec := clusterspec.Spec{Cluster: cluster}
	for _, path := range []string{clusterspec.CurrentPath, clusterspec.SeedPath} {
		data, err := os.ReadFile(path)
		if errors.Is(err, fs.ErrNotExist) {
			continue
		}
		if err == nil {
			spec, err = clusterspec.Decode(data)
		}
		if err != nil {
			return spec, err
		}
		break
	}
	data, err := spec.Encode()
	if err == nil {
		_, err = nodefile.Keep(clusterspec.CurrentPath, data, 0o600)
	}
	return spec, err
}
