// Package lab runs a whole cluster on one host, from the images that will be shipped.
//
// A lab is a folder with its settings, keys and images, and the machines that carry its tag at
// a provider. Each step looks at what is there, so any command may be run again after it was killed.
package lab

import (
	"context"
	"fmt"
	"io"
	"net/netip"
	"os"
	"path/filepath"

	"imgbuild/pkg/internal/cluster/client"
	"imgbuild/pkg/internal/cluster/removal"
	"imgbuild/pkg/internal/image"
	"imgbuild/pkg/internal/vm"
	"imgbuild/pkg/internal/vm/libvirt"
	"imgbuild/pkg/internal/vm/local"
)

// The providers. Vagrant makes its own machines, on a network and drives that a lab prepares in libvirt.
const (
	Libvirt   = "libvirt"
	QEMU      = "qemu"
	Namespace = "namespace"
	Vagrant   = "vagrant"
)

// formats are the image formats that each provider boots. A lab builds the first.
var formats = map[string][]string{
	Libvirt:   {image.QCOW2, image.Raw},
	QEMU:      {image.QCOW2, image.Raw},
	Namespace: {image.ISO},
	Vagrant:   {image.Vagrant},
}

// provider also gives the machines a network of their own.
type provider interface {
	vm.Provider
	Connect(ctx context.Context, subnet netip.Prefix, machines []vm.Spec) error
	Reach(netip.AddrPort) netip.AddrPort
}

// Lab is a named lab. The lab need not exist.
type Lab struct {
	// Allow says what may be lost with the workers that are removed.
	Allow removal.Allow

	dir      string
	owner    vm.Owner
	state    state
	progress io.Writer
	provider provider
	api      *client.API
}

// Named returns this user's lab of that name.
func Named(name string, progress io.Writer) (*Lab, error) {
	home, err := Home()
	if err != nil {
		return nil, err
	}
	host, _ := os.Hostname() // It matters only where several hosts share one libvirt.
	return &Lab{dir: filepath.Join(home, name), owner: vm.NewOwner("lab", name, host+":"+home), progress: progress}, nil
}

// Name returns the lab's name.
func (l *Lab) Name() string { return l.owner.Name }

// Close lets go of the provider. The machines run on.
func (l *Lab) Close() {
	if l.provider != nil {
		l.provider.Close()
		l.provider = nil
	}
}

func (l *Lab) connect(ctx context.Context, name string) error {
	l.Close()
	switch name {
	case QEMU:
		l.provider = local.QEMU(l.owner, l.path(machinesDir), l.state.KVM != nil && *l.state.KVM)
	case Namespace:
		l.provider = local.Namespaces(l.owner, l.path(machinesDir))
	default:
		host, err := libvirt.Open(ctx, l.owner, vm.Libvirt{URI: l.state.URI})
		if err != nil {
			return err
		}
		host.KVM, host.Notice, l.provider = l.state.KVM, l.say, host
	}
	return nil
}

// open is for the commands that need a lab to be there.
func (l *Lab) open(ctx context.Context) error {
	if err := l.mustExist(); err != nil {
		return err
	}
	return l.connect(ctx, l.state.Provider)
}

func (l *Lab) say(format string, args ...any) { fmt.Fprintf(l.progress, format+"\n", args...) }

// adopt completes the tags that Vagrant or an earlier release has written. The other providers' machines cannot be cloned.
func (l *Lab) adopt(ctx context.Context) error {
	if host, ok := l.provider.(*libvirt.Host); ok {
		return host.Adopt(ctx)
	}
	return nil
}

func (l *Lab) machines(ctx context.Context) (map[string]vm.Machine, error) {
	list, err := l.provider.Machines(ctx)
	byName := map[string]vm.Machine{}
	for _, m := range list {
		byName[m.Name] = m
	}
	return byName, err
}
