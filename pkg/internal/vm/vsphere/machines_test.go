package vsphere

import (
	"archive/tar"
	"bytes"
	"crypto/tls"
	"fmt"
	"net/url"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/vmware/govmomi/object"
	"github.com/vmware/govmomi/simulator"
	"github.com/vmware/govmomi/vim25/mo"
	"github.com/vmware/govmomi/vim25/soap"
	"github.com/vmware/govmomi/vim25/types"

	"imgbuild/pkg/internal/vm"
)

const emptyOVF = `<Envelope xmlns="http://schemas.dmtf.org/ovf/envelope/1" xmlns:ovf="http://schemas.dmtf.org/ovf/envelope/1">
<NetworkSection><Network ovf:name="VM Network"/></NetworkSection>
<VirtualSystem ovf:id="node"><OperatingSystemSection ovf:id="96"/>
<VirtualHardwareSection><System><VirtualSystemType>vmx-15</VirtualSystemType></System></VirtualHardwareSection></VirtualSystem></Envelope>`

// testSite is govmomi's simulator, with those of vCenter's rules that it lacks.
type testSite struct {
	*Site
	image vm.Image
}

func must(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func newTestSite(t *testing.T, pool string, strict bool) testSite {
	model := simulator.VPX()
	model.Machine = 0
	must(t, model.Create())
	t.Cleanup(model.Remove)
	model.Service.TLS, model.Service.Listen = &tls.Config{}, &url.URL{Host: "127.0.0.1:0", User: url.UserPassword("user", "word")}
	if strict {
		model.Map().Handler = checkLikeVCenter
	}
	server := model.Service.NewServer()
	t.Cleanup(server.Close)
	for _, variable := range os.Environ() {
		if name, _, _ := strings.Cut(variable, "="); strings.HasPrefix(name, "GOVC_") {
			t.Setenv(name, "")
		}
	}
	t.Setenv("GOVC_URL", server.URL.String())
	site, err := Open(t.Context(), vm.NewOwner("pool", pool, "here"), vm.VSphere{
		Thumbprint: soap.ThumbprintSHA256(server.Certificate()), ResourcePool: "DC0_C0/Resources", Network: "VM Network"})
	must(t, err)
	var archive bytes.Buffer
	writer := tar.NewWriter(&archive)
	must(t, writer.WriteHeader(&tar.Header{Name: "node.ovf", Size: int64(len(emptyOVF))}))
	_, err = writer.Write([]byte(emptyOVF))
	must(t, err)
	must(t, writer.Close())
	image := vm.Image{Path: filepath.Join(t.TempDir(), "node.ova"), ID: "0123456789ab"}
	must(t, os.WriteFile(image.Path, archive.Bytes(), 0o600))
	return testSite{site, image}
}

// checkLikeVCenter has the rules of a cluster without DRS, and the limit on names.
func checkLikeVCenter(_ *simulator.Context, method *simulator.Method) (mo.Reference, types.BaseMethodFault) {
	hasHost, name := true, ""
	switch request := method.Body.(type) {
	case *types.ImportVApp:
		hasHost = request.Host != nil
	case *types.CloneVM_Task:
		hasHost, name = request.Spec.Location.Host != nil, request.Name
	}
	switch {
	case !hasHost:
		return nil, &types.InvalidArgument{InvalidProperty: "host"}
	case len(name) > 80:
		return nil, &types.InvalidName{Name: name}
	}
	return nil, nil
}

func (s testSite) create(t *testing.T) virtualMachine {
	t.Helper()
	name := s.owner.Name + "-" + s.owner.ID + "-bcdfg"
	must(t, s.Create(t.Context(), vm.Spec{Name: name, Image: s.image, Ignition: []byte("{}"), Revision: "r1"}))
	owned, err := s.list(t.Context())
	must(t, err)
	for _, v := range owned {
		if v.Name == name {
			return v
		}
	}
	t.Fatalf("%s is not among %+v", name, owned)
	return virtualMachine{}
}

func notesOf(t *testing.T, handle *object.VirtualMachine) string {
	t.Helper()
	var properties mo.VirtualMachine
	must(t, handle.Properties(t.Context(), handle.Reference(), []string{"config.annotation"}, &properties))
	return properties.Config.Annotation
}

func setNotes(t *testing.T, handle *object.VirtualMachine, notes string) {
	t.Helper()
	_, err := await(t.Context())(handle.Reconfigure(t.Context(), types.VirtualMachineConfigSpec{Annotation: notes}))
	must(t, err)
}

// clone copies the notes too, as vCenter does.
func (s testSite) clone(t *testing.T, original virtualMachine, name string) *object.VirtualMachine {
	t.Helper()
	p, err := s.findPlace(t.Context())
	must(t, err)
	result, err := await(t.Context())(original.handle.Clone(t.Context(), p.folder, name, types.VirtualMachineCloneSpec{}))
	must(t, err)
	clone := object.NewVirtualMachine(s.client, result.Result.(types.ManagedObjectReference))
	setNotes(t, clone, notesOf(t, original.handle))
	return clone
}

func (s testSite) oldTag(v virtualMachine) string {
	return fmt.Sprintf("imgbuild:v1:created=1000000000;name=%s;owner=pool.%s.%s;revision=r1", v.Name, s.owner.Name, s.owner.ID)
}

func (s testSite) wantOneMachine(t *testing.T) vm.Machine {
	t.Helper()
	machines, err := s.Machines(t.Context())
	if err != nil || len(machines) != 1 {
		t.Fatalf("the machines are %+v (%v)", machines, err)
	}
	return machines[0]
}

func TestACloneIsNotThePools(t *testing.T) {
	s := newTestSite(t, "batch", false)
	original := s.create(t)
	clone := s.clone(t, original, s.owner.Prefix()+original.Name+"-clone")
	s.wantOneMachine(t)
	must(t, s.Remove(t.Context(), original.Name))
	must(t, s.Destroy(t.Context()))
	notesOf(t, clone)
}

func TestTwoVMsWithOneOldTagStopEverything(t *testing.T) {
	s := newTestSite(t, "batch", false)
	original := s.create(t)
	setNotes(t, original.handle, s.oldTag(original))
	clone := s.clone(t, original, "backup")
	_, listErr := s.Machines(t.Context())
	for _, err := range []error{listErr, s.Remove(t.Context(), original.Name), s.Destroy(t.Context())} {
		if err == nil || !strings.Contains(err.Error(), `"backup"`) {
			t.Errorf("the error is %v", err)
		}
	}
	setNotes(t, clone, "my backup")
	s.wantOneMachine(t)
}

func TestALongNameInAClusterWithoutDRS(t *testing.T) {
	s := newTestSite(t, strings.Repeat("n", 30), true)
	made := s.create(t)
	setNotes(t, made.handle, "no tag")
	if got := s.wantOneMachine(t); got.Name != made.Name {
		t.Errorf("without its tag it is %s", got.Name)
	}
}

func TestRemoveKeepsDisksThatWereAttachedLater(t *testing.T) {
	s := newTestSite(t, "batch", false)
	made := s.create(t)
	p, err := s.findPlace(t.Context())
	must(t, err)
	for _, path := range []string{"own.vmdk", "volume.vmdk"} {
		devices, err := made.handle.Device(t.Context())
		must(t, err)
		controller, err := devices.FindDiskController("ide")
		must(t, err)
		disk := devices.CreateDisk(controller, p.datastore.Reference(), p.datastore.Path(path))
		disk.CapacityInKB = 1024
		must(t, made.handle.AddDevice(t.Context(), disk))
	}
	must(t, s.Remove(t.Context(), made.Name))
	if _, err := p.datastore.Stat(t.Context(), "volume.vmdk"); err != nil {
		t.Errorf("the volume went with the machine: %v", err)
	}
}
