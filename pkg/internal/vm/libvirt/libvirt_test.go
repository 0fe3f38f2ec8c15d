package libvirt

import (
	"fmt"
	"net/url"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"syscall"
	"testing"
	"time"

	golibvirt "github.com/digitalocean/go-libvirt"
	"libvirt.org/go/libvirtxml"

	"imgbuild/internal/testutil/testneed"
	"imgbuild/pkg/internal/vm"
)

func must(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

// startDaemon runs a libvirtd of the test's own, without privileges, and connects to its test driver, which runs no guests.
func startDaemon(t *testing.T) *golibvirt.Libvirt {
	testneed.Programs(t, "libvirtd")
	home, err := os.MkdirTemp("", "libvirt")
	must(t, err)
	t.Cleanup(func() { _ = os.RemoveAll(home) })
	daemon := exec.CommandContext(t.Context(), "libvirtd")
	daemon.Dir, daemon.Env = home, []string{"HOME=" + home, "XDG_RUNTIME_DIR=" + home, "LIBVIRT_DRIVER_DIR=" + home}
	daemon.Env = append(daemon.Env, "DBUS_SYSTEM_BUS_ADDRESS=unix:path="+filepath.Join(home, "no-bus"))
	if os.Geteuid() == 0 { // As root it would take the host's folders.
		const nobody = 65534
		must(t, os.Chown(home, nobody, nobody))
		daemon.SysProcAttr = &syscall.SysProcAttr{Credential: &syscall.Credential{Uid: nobody, Gid: nobody}}
	}
	must(t, daemon.Start())
	t.Cleanup(func() { _ = daemon.Wait() })
	uri := &url.URL{Scheme: "test+unix", Path: "/default", RawQuery: "socket=" + filepath.Join(home, "libvirt", "libvirt-sock")}
	for start := time.Now(); ; time.Sleep(50 * time.Millisecond) {
		connection, err := golibvirt.ConnectToURI(uri)
		if err == nil {
			return connection
		} else if time.Since(start) > time.Minute {
			t.Fatal(err)
		}
	}
}

// newHost has the machine worker-1, as Create would make it but for the test driver.
func newHost(t *testing.T) (*Host, golibvirt.Domain) {
	h := &Host{daemon: startDaemon(t), owner: vm.NewOwner("lab", "shop", "here"), KVM: new(false)}
	base, err := h.putVolume("image.1.qcow2", "raw", 1, nil, nil)
	must(t, err)
	disk, err := h.putVolume("worker-1.qcow2", "qcow2", 1, &libvirtxml.StorageVolumeBackingStore{Path: base}, nil)
	must(t, err)
	spec := vm.Spec{Name: "worker-1", Size: vm.Size{CPUs: 1, MemoryMiB: 64}}
	description := h.describe(spec, disk, Drives{Config: "/config", Console: "/console"})
	description.Type, description.OS.Type.Arch, description.OS.Type.Machine, description.CPU = "test", "i686", "", nil
	handle, err := define(description, h.daemon.DomainDefineXML)
	must(t, err)
	must(t, h.daemon.DomainCreate(handle))
	return h, handle
}

// clone does what virt-clone does: it keeps the description, and names the domain and its disk after the original's.
func clone(t *testing.T, h *Host, original golibvirt.Domain) golibvirt.Domain {
	text, err := h.daemon.DomainGetXMLDesc(original, golibvirt.DomainXMLInactive)
	must(t, err)
	var description libvirtxml.Domain
	must(t, description.Unmarshal(text))
	base, err := h.pathOf("image.1.qcow2")
	must(t, err)
	description.Name, description.UUID = description.Name+"-clone", ""
	description.Devices.Disks[0].Source.File.File, err = h.putVolume("worker-1-clone.qcow2", "qcow2", 1,
		&libvirtxml.StorageVolumeBackingStore{Path: base}, nil)
	must(t, err)
	handle, err := define(&description, h.daemon.DomainDefineXML)
	must(t, err)
	return handle
}

func setDescription(t *testing.T, h *Host, handle golibvirt.Domain, text string) {
	for _, flags := range []golibvirt.DomainModificationImpact{golibvirt.DomainAffectConfig, golibvirt.DomainAffectCurrent} {
		must(t, h.daemon.DomainSetMetadata(handle, int32(golibvirt.DomainMetadataDescription), golibvirt.OptString{text}, nil, nil, flags))
	}
}

// destroyAll removes the owner's domain by hand, since the test driver refuses the flags that Destroy gives for one.
func destroyAll(t *testing.T, h *Host, own golibvirt.Domain) {
	t.Helper()
	must(t, h.daemon.DomainDestroy(own))
	must(t, h.daemon.DomainUndefine(own))
	must(t, h.Destroy(t.Context()))
}

func oldTag(h *Host) string {
	return fmt.Sprintf("imgbuild:v1:created=1000000000;name=worker-1;owner=lab.shop.%s;revision=", h.owner.ID)
}

func wantOneMachine(t *testing.T, h *Host) vm.Machine {
	t.Helper()
	machines, err := h.Machines(t.Context())
	if err != nil || len(machines) != 1 {
		t.Fatalf("the machines are %+v (%v)", machines, err)
	}
	return machines[0]
}

func TestACloneAndItsDisksAreKept(t *testing.T) {
	h, original := newHost(t)
	copied := clone(t, h, original)
	wantOneMachine(t, h)
	must(t, h.Prune(t.Context(), vm.Image{ID: "2"}))
	destroyAll(t, h, original)
	_, _, err := h.daemon.DomainGetState(copied, 0)
	must(t, err)
	for name, want := range map[string]bool{"worker-1-clone.qcow2": true, "image.1.qcow2": true, "worker-1.qcow2": false} {
		if _, err := h.findVolume(name); (err == nil) != want {
			t.Errorf("the volume %s gives %v", name, err)
		}
	}
}

func TestTwoDomainsWithOneOldTagStopEverything(t *testing.T) {
	h, original := newHost(t)
	setDescription(t, h, original, oldTag(h))
	copied := clone(t, h, original)
	_, listErr := h.Machines(t.Context())
	for _, err := range []error{listErr, h.Remove(t.Context(), "worker-1"), h.Destroy(t.Context())} {
		if err == nil || !strings.Contains(err.Error(), "worker-1-clone") {
			t.Errorf("the error is %v", err)
		}
	}
	setDescription(t, h, copied, "my backup")
	wantOneMachine(t, h)
}

func TestStartResumesAndSwitchesOn(t *testing.T) {
	h, handle := newHost(t)
	for name, stop := range map[string]func(golibvirt.Domain) error{"suspend": h.daemon.DomainSuspend, "destroy": h.daemon.DomainDestroy} {
		must(t, stop(handle))
		if wantOneMachine(t, h).Running {
			t.Fatalf("it runs after %s", name)
		}
		must(t, h.Start(t.Context(), "worker-1"))
		if !wantOneMachine(t, h).Running {
			t.Errorf("it does not run after %s and a start", name)
		}
	}
}

// SELinux lets virtlogd replace files in /var/lib/libvirt, but not in its folder images.
func TestConsolesAreNotAmongTheImages(t *testing.T) {
	h, original := newHost(t)
	path, err := h.putVolume("worker-1."+consolePart, "raw", 1, nil, nil)
	must(t, err)
	if want := "/var/lib/libvirt/" + h.owner.String() + "-consoles"; filepath.Dir(path) != want {
		t.Errorf("the console is %s, and not in %s", path, want)
	}
	if found, err := h.pathOf("worker-1." + consolePart); err != nil || found != path {
		t.Errorf("it is found at %s (%v)", found, err)
	}
	destroyAll(t, h, original)
	if pools, _, err := h.daemon.ConnectListAllStoragePools(1, 0); err != nil || strings.Contains(fmt.Sprint(pools), h.owner.String()) {
		t.Errorf("the pools are %v (%v)", pools, err)
	}
}
