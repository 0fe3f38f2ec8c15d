// Package libvirt runs the machines of a lab or a pool as libvirt domains. All goes through the
// daemon, so it may be on another host, and the user needs no access to its files.
package libvirt

import (
	"cmp"
	"context"
	"errors"
	"io/fs"
	"net/url"
	"os"
	"slices"
	"strings"

	golibvirt "github.com/digitalocean/go-libvirt"
	"libvirt.org/go/libvirtxml"

	"imgbuild/internal/osimage/cpuarch"
	"imgbuild/internal/text/problem"
	"imgbuild/pkg/internal/vm"
)

const (
	defaultURI = "qemu:///system"
	// A host with modular daemons may have only the second socket.
	monolithicSocket = "/run/libvirt/libvirt-sock"
	modularSocket    = "/run/libvirt/virtqemud-sock"
)

// Host has the machines of one owner.
type Host struct {
	daemon   *golibvirt.Libvirt
	uri      *url.URL
	owner    vm.Owner
	settings vm.Libvirt
	// arch is that of the daemon's machine.
	arch string
	// KVM says whether new machines use it. Nil leaves that to a trial.
	KVM *bool
	// Autostart has new machines start with the host.
	Autostart bool
	// Notice, if set, is told what Destroy has to leave.
	Notice func(format string, args ...any)
	// unwatch stops the end of the context from closing the connection.
	unwatch func() bool
}

// URI returns the libvirt URI that given stands for.
func URI(given string) string { return cmp.Or(given, os.Getenv("LIBVIRT_DEFAULT_URI"), defaultURI) }

// Open connects until ctx ends, which is how a call that hangs is interrupted.
func Open(ctx context.Context, owner vm.Owner, settings vm.Libvirt) (*Host, error) {
	uri, err := url.Parse(URI(settings.URI))
	switch {
	case err != nil || !strings.HasPrefix(uri.Scheme, "qemu"):
		return nil, problem.Errorf("the libvirt URI is not one of QEMU's").WithRemedy("write it like %s", defaultURI)
	case uri.Path == "/session":
		return nil, problem.Errorf("a libvirt session cannot make networks").WithRemedy("use %s, or for a lab --provider=qemu", defaultURI)
	}
	shown := uri.Redacted()
	if _, err := os.Stat(monolithicSocket); err != nil && uri.Host == "" && uri.RawQuery == "" {
		uri.RawQuery = "socket=" + modularSocket
	}
	daemon, err := golibvirt.ConnectToURI(uri)
	if errors.Is(err, fs.ErrPermission) || is(err, golibvirt.ErrAuthFailed, golibvirt.ErrAuthUnavailable, golibvirt.ErrAccessDenied) {
		return nil, problem.Errorf("libvirt at %s does not let this user in (%w)", shown, err).
			WithRemedy("add the user to the group libvirt, and log in again")
	} else if err != nil {
		return nil, problem.Errorf("libvirt does not answer at %s (%w)", shown, err).WithRemedy("install libvirt-daemon-system, and start libvirtd")
	}
	// Without an answer it counts as amd64, and the next call reports the fault.
	arch := cpuarch.AMD64
	if capabilities, err := daemon.ConnectGetCapabilities(); err == nil {
		var parsed libvirtxml.Caps
		if parsed.Unmarshal(capabilities) == nil && parsed.Host.CPU != nil && parsed.Host.CPU.Arch == cpuarch.Of(cpuarch.ARM64).Machine {
			arch = cpuarch.ARM64
		}
	}
	return &Host{daemon: daemon, arch: arch, uri: uri, owner: owner, settings: settings,
		unwatch: context.AfterFunc(ctx, func() { _ = daemon.Disconnect() })}, nil
}

// Close ends the connection. The machines run on.
func (h *Host) Close() {
	if h.unwatch() {
		_ = h.daemon.Disconnect()
	}
}

// Check says why machines of these sizes could not start.
func (h *Host) Check(_ context.Context, sizes []vm.Size) error {
	if err := h.CheckArch(h.arch); err != nil {
		return err
	}
	return errors.Join(h.checkNetwork(), h.checkStorage(len(sizes)), h.checkMemory(sizes))
}

// CheckArch says why machines of an architecture could not start.
func (h *Host) CheckArch(arch string) error {
	if err := h.checkRuns(arch, "qemu"); err != nil {
		packages := map[string]string{cpuarch.AMD64: "qemu-system-x86", cpuarch.ARM64: "qemu-system-arm and qemu-efi-aarch64"}
		return problem.Errorf("libvirt cannot run %s machines (%w)", arch, err).WithRemedy("install %s on its host", packages[arch])
	}
	return nil
}

func (h *Host) checkRuns(arch, kind string) error {
	_, err := h.daemon.ConnectGetDomainCapabilities(nil, golibvirt.OptString{cpuarch.Of(arch).Machine}, nil, golibvirt.OptString{kind}, 0)
	return err
}

func (h *Host) checkMemory(sizes []vm.Size) error {
	const allCells = -1
	_, count, err := h.daemon.NodeGetMemoryStats(0, allCells, 0)
	if err != nil {
		return err
	}
	figures, _, err := h.daemon.NodeGetMemoryStats(count, allCells, 0)
	if err != nil {
		return err
	}
	var freeKiB uint64
	for _, figure := range figures {
		if slices.Contains([]string{"free", "buffers", "cached"}, figure.Field) {
			freeKiB += figure.Value
		}
	}
	return vm.CheckMemory("libvirt's host", int64(freeKiB>>10), sizes)
}

// Destroy removes all that the owner has.
func (h *Host) Destroy(context.Context) error {
	domains, err := h.domains()
	for _, d := range domains {
		err = errors.Join(err, h.removeDomain(d))
	}
	if err != nil {
		return err
	}
	return errors.Join(h.destroyStorage(), h.destroyNetwork())
}

// is reports whether libvirt has answered with one of these errors.
func is(err error, numbers ...golibvirt.ErrorNumber) bool {
	answer, ok := errors.AsType[golibvirt.Error](err)
	return ok && slices.Contains(numbers, golibvirt.ErrorNumber(answer.Code))
}

// unlessSo passes over an order to stop or remove what is so already.
func unlessSo(err error) error {
	if is(err, golibvirt.ErrOperationInvalid, golibvirt.ErrNoDomain, golibvirt.ErrNoNetwork, golibvirt.ErrNoStoragePool, golibvirt.ErrNoStorageVol) {
		return nil
	}
	return err
}

// define hands libvirt the XML of a description.
func define[T any](description interface{ Marshal() (string, error) }, call func(string) (T, error)) (made T, err error) {
	text, err := description.Marshal()
	if err != nil {
		return made, err
	}
	return call(text)
}
