package controlplane

import (
	"context"
	"errors"
	"fmt"
	"io"
	"net/netip"
	"path/filepath"
	"slices"
	"sync"
	"testing"

	"imgbuild/firstboot/internal/controlplane/etcd"
	"imgbuild/firstboot/internal/controlplane/kubeadm"
	"imgbuild/firstboot/internal/status"
	"imgbuild/internal/api/clusterspec"
	"imgbuild/internal/sys/fileio"
	"imgbuild/pkg/nodeconfig"
)

// world is a few machines, with their etcd, kubelets and network played by the test.
// Each machine runs the real supervisor on a folder of its own.
type world struct {
	t *testing.T

	mutex    sync.Mutex
	machines []*machine
	// clusters are all that were ever started or restored.
	clusters []*cluster
	ids      int
	// calls counts those into the system. The one with the number faultAt fails, or with powerCut loses power.
	calls, faultAt int
	powerCut       bool
	fault          string
}

// cluster is an etcd, with the API objects in it.
type cluster struct {
	id      etcd.ID
	members []etcd.Member
	objects map[string][]byte
}

type machine struct {
	*world
	name, root string
	address    netip.Addr
	image      nodeconfig.Image

	// These last over a power cut.
	pods   map[kubeadm.Pod]kubeadm.Settings
	data   *memberData
	aside  []*memberData
	staged []byte

	on, controller, stopped bool
	clockFault              error
	supervisor              *supervisor
	cancel                  func()
	running                 sync.WaitGroup
}

type memberData struct {
	*cluster
	member etcd.ID
}

var errInjected = errors.New("an injected failure")

func (w *world) locked(do func()) {
	w.mutex.Lock()
	defer w.mutex.Unlock()
	do()
}

func (w *world) newID() etcd.ID {
	w.ids++
	return etcd.ID(fmt.Sprint(w.ids))
}

func (w *world) newCluster(name string, address netip.Addr, objects map[string][]byte) *memberData {
	first := etcd.Member{ID: w.newID(), Name: name, PeerURLs: []string{etcd.PeerURL(address)}}
	w.clusters = append(w.clusters, &cluster{id: w.newID(), members: []etcd.Member{first}, objects: objects})
	return &memberData{w.clusters[len(w.clusters)-1], first.ID}
}

// add returns a machine that is off, with an image that holds spec.
func (w *world) add(row clusterspec.Row, spec clusterspec.Spec) *machine {
	m := &machine{world: w, name: row.Name, root: w.t.TempDir(), address: row.Address.Addr(), cancel: func() {},
		pods: map[kubeadm.Pod]kubeadm.Settings{}}
	encoded, err := spec.Encode()
	must(w.t, err)
	_, err = fileio.Keep(filepath.Join(m.root, clusterspec.SeedPath), encoded, 0o600)
	must(w.t, err)
	w.locked(func() { w.machines = append(w.machines, m) })
	w.t.Cleanup(m.powerOff)
	return m
}

func (m *machine) powerOff() {
	m.locked(func() { m.on, m.controller = false, false })
	m.cancel()
	m.running.Wait()
}

func (m *machine) boot() {
	m.powerOff()
	report := status.NewReporter(m.root, io.Discard)
	options := Options{Root: m.root, Name: m.name, Report: report, Kubelet: fakeKubelet{m}, Versions: fakeKubelet{m}, Clock: fakeKubelet{m}, Heartbeat: func() {}}
	stored, err := openStore(options)
	must(m.t, err)
	s := newSupervisor(options, stored, system{
		units: fakeUnits{m}, machine: fakePods{machine: m}, etcd: fakeEtcd{machine: m}, data: fakeData{m},
		addresses: fakeNetwork{m}, endpoint: fakeNetwork{m}, api: fakeAPI{machine: m}, probes: fakeAPI{machine: m}, memberPort: fakePeers{machine: m},
	})
	ctx, cancel := context.WithCancel(m.t.Context())
	m.locked(func() { m.on, m.supervisor, m.cancel = true, s, cancel })
	m.running.Go(func() {
		defer report.Close()
		s.run(ctx)
	})
}

// call does one piece of the system's work, unless that is the one to fail.
// A power cut comes after the work, when the supervisor has yet to learn of it.
func (m *machine) call(what string, work func() error) (err error) {
	m.locked(func() {
		m.calls++
		switch {
		case !m.on:
			err = errInjected
		case m.calls != m.faultAt:
			err = work()
		case m.powerCut:
			_ = work()
			m.on, m.controller = false, false
			m.cancel()
			fallthrough
		default:
			err, m.fault = errInjected, m.name+" in "+what
		}
	})
	return err
}

func nothing() error { return nil }

// runs reports whether a pod is up.
func (m *machine) runs(pod kubeadm.Pod) bool {
	_, found := m.pods[pod]
	return m.on && found
}

// hasQuorum reports whether the machine's etcd is a voter among enough others.
func (m *machine) hasQuorum() bool {
	if !m.runs(kubeadm.Etcd) || m.data == nil {
		return false
	}
	var voters, up int
	var isVoter bool
	for _, member := range m.data.members {
		if member.Learner {
			continue
		}
		voters++
		isVoter = isVoter || member.ID == m.data.member
		if slices.ContainsFunc(m.machines, func(other *machine) bool {
			return other.runs(kubeadm.Etcd) && other.data != nil && other.data.member == member.ID
		}) {
			up++
		}
	}
	return isVoter && up > voters/2
}

// crashes reports whether the API server has the setting that it cannot start with.
func (m *machine) crashes() bool {
	return slices.Contains(m.pods[kubeadm.APIServer].Tuning.SANs, fatalSAN)
}

func (m *machine) serves() bool { return m.runs(kubeadm.APIServer) && m.hasQuorum() && !m.crashes() }

const fatalSAN = "fatal.example"

// at returns the machine that is on and has an address, or nil.
func (w *world) at(address string) *machine {
	for _, m := range w.machines {
		if m.on && m.address.String() == address {
			return m
		}
	}
	return nil
}
