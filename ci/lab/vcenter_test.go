//go:build integration && e2e

package lab

import (
	"bytes"
	"compress/gzip"
	"context"
	"crypto/tls"
	"encoding/base64"
	"errors"
	"io"
	"net/url"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/vmware/govmomi"
	"github.com/vmware/govmomi/object"
	"github.com/vmware/govmomi/session"
	"github.com/vmware/govmomi/simulator"
	"github.com/vmware/govmomi/view"
	"github.com/vmware/govmomi/vim25"
	"github.com/vmware/govmomi/vim25/mo"
	"github.com/vmware/govmomi/vim25/soap"
	"github.com/vmware/govmomi/vim25/types"

	"imgbuild/ci/internal/need"
	"imgbuild/ci/internal/nsnode"
	"imgbuild/ci/internal/testnet"
)

const vcenterPassword = "vcenter-secret"

// vcenter is govmomi's simulator on the host's LAN. Its machines run nothing, so for each that
// is on the test runs a node in namespaces, with the config from its guestinfo.
type vcenter struct {
	server *simulator.Server
	client *govmomi.Client
	// expire ends the caller's session at its next call of this method.
	expire atomic.Pointer[string]
	// stalled keeps machines from booting.
	stalled atomic.Bool
	// cuts counts the guests that have lost their power.
	cuts atomic.Int32
	// calls counts each method's.
	calls sync.Map
}

func (h *host) startVCenter(t *testing.T) *vcenter {
	v, model := &vcenter{}, simulator.VPX()
	must(t, model.Create())
	t.Cleanup(model.Remove)
	model.Service.TLS, model.Service.Listen = &tls.Config{}, &url.URL{Host: "127.0.0.1:0", User: url.UserPassword("operator", vcenterPassword)}
	model.Map().Handler = func(ctx *simulator.Context, method *simulator.Method) (mo.Reference, types.BaseMethodFault) {
		count, _ := v.calls.LoadOrStore(method.Name, new(atomic.Int32))
		count.(*atomic.Int32).Add(1)
		if name := v.expire.Load(); name != nil && *name == method.Name && v.expire.CompareAndSwap(name, nil) {
			ctx.Map.SessionManager().Logout(ctx, &types.Logout{})
			return nil, &types.NotAuthenticated{}
		}
		return nil, nil
	}
	must(t, h.lan.Do(func() error { // It listens on the loopback of the host's namespace.
		v.server = model.Service.NewServer()
		return nil
	}))
	t.Cleanup(v.server.Close)
	transport := soap.NewClient(v.server.URL, true)
	transport.DefaultTransport().DialTLSContext, transport.DefaultTransport().DialContext = nil, h.lan.DialContext
	client, err := vim25.NewClient(t.Context(), transport)
	must(t, err)
	v.client = &govmomi.Client{Client: client, SessionManager: session.NewManager(client)}
	must(t, v.client.Login(t.Context(), v.server.URL.User))
	h.env = append(h.env, "GOVC_URL="+v.server.URL.Host, "GOVC_USERNAME=operator", "GOVC_PASSWORD="+vcenterPassword, "GOVC_INSECURE=1",
		"GOVC_TLS_CA_CERTS=", "GOVC_TLS_KNOWN_HOSTS=", "GOVC_DATACENTER=", "GOVC_DATASTORE=", "GOVC_FOLDER=", "GOVC_RESOURCE_POOL=",
		"GOVC_CLUSTER=DC0_C0", "GOVC_NETWORK=VM Network")
	return v
}

func (v *vcenter) count(method string) int32 {
	count, _ := v.calls.LoadOrStore(method, new(atomic.Int32))
	return count.(*atomic.Int32).Load()
}

func (v *vcenter) list(ctx context.Context) (machines []mo.VirtualMachine, err error) {
	kinds := []string{"VirtualMachine"}
	everything, err := view.NewManager(v.client.Client).CreateContainerView(ctx, v.client.ServiceContent.RootFolder, kinds, true)
	if err == nil {
		defer func() { _ = everything.Destroy(ctx) }()
		err = everything.Retrieve(ctx, kinds, []string{"name", "config", "runtime"}, &machines)
	}
	return machines, err
}

func (v *vcenter) find(t *testing.T, node string) (mo.VirtualMachine, *object.VirtualMachine) {
	t.Helper()
	machines, err := v.list(t.Context())
	must(t, err)
	for _, m := range machines {
		if strings.HasSuffix(m.Name, node) {
			return m, object.NewVirtualMachine(v.client.Client, m.Reference())
		}
	}
	t.Fatalf("vCenter has no machine for %s", node)
	return mo.VirtualMachine{}, nil
}

func (v *vcenter) powerOff(t *testing.T, node string) {
	t.Helper()
	_, handle := v.find(t, node)
	before := v.cuts.Load()
	task, err := handle.PowerOff(t.Context())
	must(t, err)
	must(t, task.Wait(t.Context()))
	need.Eventually(t, timeout, "the guest to stop", func() error {
		if v.cuts.Load() == before {
			return errors.New("it runs")
		}
		return nil
	})
}

// ignitionOf reads guestinfo as the documents of Ignition say.
func ignitionOf(m mo.VirtualMachine) []byte {
	values := object.OptionValueList(m.Config.ExtraConfig).StringMap()
	packed, _ := base64.StdEncoding.DecodeString(values["guestinfo.ignition.config.data"])
	reader, err := gzip.NewReader(bytes.NewReader(packed))
	if err != nil || values["guestinfo.ignition.config.data.encoding"] != "gzip+base64" {
		return nil
	}
	config, _ := io.ReadAll(reader)
	return config
}

// hypervise runs steps, while the test's own goroutine keeps a node running for each machine that is on.
func (v *vcenter) hypervise(t *testing.T, lan *testnet.Net, image nsnode.Image, steps func(*testing.T)) {
	done := make(chan struct{})
	go func() {
		defer close(done)
		t.Run("with guests", steps)
	}()
	defer func() { <-done }()
	guests, cut := map[string]*nsnode.Node{}, map[string]bool{}
	for {
		select {
		case <-done:
			return
		case <-time.After(200 * time.Millisecond):
		}
		machines, err := v.list(t.Context())
		on := map[string]bool{}
		for _, m := range machines {
			id := m.Self.Value
			on[id] = m.Runtime.PowerState == types.VirtualMachinePowerStatePoweredOn
			switch {
			case !on[id] || v.stalled.Load():
			case guests[id] == nil && ignitionOf(m) != nil:
				guests[id] = nsnode.Start(t, lan, image.WithConfig(ignitionOf(m)), nsnode.Options{})
			case cut[id]:
				guests[id].PowerOn(t)
				cut[id] = false
			}
		}
		for id, guest := range guests {
			if err == nil && !on[id] && !cut[id] {
				guest.PowerCut(t)
				cut[id] = true
				v.cuts.Add(1)
			}
		}
	}
}
