package controlplane

import (
	"context"
	"encoding/json"
	"errors"
	"io"
	"net/netip"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"time"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/runtime/schema"

	"imgbuild/firstboot/internal/controlplane/etcd"
	"imgbuild/firstboot/internal/controlplane/kubeadm"
	"imgbuild/firstboot/internal/kubeapi"
	"imgbuild/internal/api/clusterspec"
	"imgbuild/internal/api/clusterstate"
	"imgbuild/internal/api/memberapi"
	"imgbuild/pkg/nodeconfig"
)

type fakeKubelet struct{ *machine }

func (k fakeKubelet) Configure(string, clusterspec.Spec) error { return k.call("Configure", nothing) }
func (k fakeKubelet) Start(context.Context) error              { return k.call("the kubelet's start", nothing) }
func (k fakeKubelet) Restart(context.Context) error            { return k.call("the kubelet's restart", nothing) }
func (k fakeKubelet) Wanted() nodeconfig.Image                 { return k.image }
func (fakeKubelet) Serving(nodeconfig.Image)                   {}

func (k fakeKubelet) Check() (err error) {
	k.locked(func() { err = k.clockFault })
	return err
}

type fakeUnits struct{ *machine }

func (u fakeUnits) Start(context.Context, string) error {
	return u.call("the controller's start", func() error { u.controller = true; return nil })
}

func (u fakeUnits) Stop(context.Context, string) error {
	return u.call("the controller's stop", func() error { u.controller = false; return nil })
}

func (u fakeUnits) Restart(context.Context, string) error {
	return u.call("the agent's restart", nothing)
}

type fakeNetwork struct{ *machine }

func (n fakeNetwork) Hold(context.Context, netip.Prefix, netip.Prefix) error {
	return n.call("Hold", nothing)
}
func (fakeNetwork) Drop() error                   { return nil }
func (fakeNetwork) Disown() error                 { return nil }
func (fakeNetwork) Answers() bool                 { return false }
func (n fakeNetwork) Yield(context.Context) error { return n.call("Yield", nothing) }

func (n fakeNetwork) MainAddress(context.Context, netip.Prefix, netip.Prefix) (netip.Addr, error) {
	return n.address, nil
}

func (n fakeNetwork) Own(context.Context, clusterspec.Spec, netip.Addr, netip.Prefix) error {
	return n.call("Own", nothing)
}

func (n fakeNetwork) Share(context.Context, clusterspec.Spec, netip.AddrPort, netip.Prefix) error {
	return n.call("Share", nothing)
}

// The fakes that embed their interface leave out what no test reaches.
type fakePods struct {
	podFiles
	*machine
}

func (fakePods) HasCredentials(kubeadm.Settings) bool   { return true }
func (fakePods) NameFoundings([]string) error           { return nil }
func (fakePods) Certificates() []memberapi.Certificate  { return nil }
func (fakePods) Need(time.Time) kubeadm.Need            { return kubeadm.NeedNothing }
func (fakePods) MakeMounts(kubeadm.Tuning) error        { return nil }
func (fakePods) Has(kubeadm.Settings, kubeadm.Pod) bool { return false }
func (p fakePods) HasStopped() bool                     { return p.stopped }
func (p fakePods) ForgetStopped()                       { p.stopped = false }

func (fakePods) IsDown(context.Context, string, kubeadm.Pod) bool { return false }
func (p fakePods) MakeCredentials(context.Context, kubeadm.Settings) error {
	return p.call("MakeCredentials", nothing)
}
func (p fakePods) Upload(context.Context, kubeadm.Settings) error { return p.call("Upload", nothing) }
func (p fakePods) AllowTokens(context.Context, kubeadm.Settings) error {
	return p.call("AllowTokens", nothing)
}

// Start has an etcd without data do as the real one: join if it is told the members, and otherwise start a cluster.
func (p fakePods) Start(_ context.Context, settings kubeadm.Settings, pods ...kubeadm.Pod) error {
	return p.call("the pods' start", func() error {
		for _, pod := range pods {
			p.pods[pod] = settings
		}
		if p.data != nil || !slices.Contains(pods, kubeadm.Etcd) {
			return nil
		}
		if settings.Etcd.Members == "" {
			p.data = p.newCluster(p.name, p.address, map[string][]byte{clusterstate.FoundingPath: []byte(`{"metadata":{"uid":"u"}}`)})
			return p.mirrorData()
		}
		joined := p.clusters[len(p.clusters)-1]
		for i, member := range joined.members {
			if member.Address() == p.address && member.Name == "" {
				joined.members[i].Name, p.data = p.name, &memberData{joined, member.ID}
			}
		}
		return p.mirrorData()
	})
}

// mirrorData keeps the folder in step, which a boot looks at.
func (m *machine) mirrorData() error {
	log := filepath.Join(string(dataUnder(m.root)), "member/wal")
	if m.data == nil {
		return os.RemoveAll(log)
	}
	return os.MkdirAll(log, 0o700)
}

func (p fakePods) Stop(_ context.Context, _ string, pods ...kubeadm.Pod) error {
	return p.call("the pods' stop", func() error {
		for _, pod := range pods {
			p.stopped = p.stopped || p.runs(pod)
			delete(p.pods, pod)
		}
		return nil
	})
}

func (p fakePods) WatchCrashes(string, kubeadm.Pod) func() error {
	return func() (err error) {
		p.locked(func() {
			if p.crashes() {
				err = errors.New("kube-apiserver keeps exiting")
			}
		})
		return err
	}
}

type fakeEtcd struct {
	etcdClient
	*machine
}

// through works on the cluster of the member at an address, if that has a quorum.
func (e fakeEtcd) through(what string, at netip.Addr, work func(*cluster) error) (list etcd.Membership, err error) {
	err = e.call(what, func() error {
		target := e.at(at.String())
		if at == etcd.Local {
			target = e.machine
		}
		if target == nil || !target.hasQuorum() {
			return errors.New("etcd does not answer")
		}
		err := work(target.data.cluster)
		list = etcd.Membership{Header: etcd.Header{Cluster: target.data.id, Member: target.data.member}, Members: slices.Clone(target.data.members)}
		return err
	})
	return list, err
}

func (e fakeEtcd) Members(_ context.Context, at netip.Addr) (etcd.Membership, error) {
	return e.through("Members", at, func(*cluster) error { return nil })
}

func (e fakeEtcd) KnownMembers(context.Context, netip.Addr) (list etcd.Membership, _ error) {
	e.locked(func() {
		if e.data != nil {
			list.Members = slices.Clone(e.data.members)
		}
	})
	return list, nil
}

func (fakeEtcd) Leader(context.Context, netip.Addr) (etcd.ID, error) { return "", nil }
func (fakeEtcd) Space(context.Context) (etcd.Space, error)           { return etcd.Space{Quota: 1 << 30}, nil }

func (e fakeEtcd) Version(_ context.Context, at netip.Addr) (version string, err error) {
	e.locked(func() {
		i := slices.IndexFunc(e.machines, func(m *machine) bool { return m.address == at || m == e.machine && at == etcd.Local })
		if version = e.machines[i].image.EtcdTag; !e.machines[i].on {
			err = errInjected
		}
	})
	return version, err
}

func (e fakeEtcd) AddLearner(_ context.Context, at, learner netip.Addr) (etcd.Membership, error) {
	return e.through("AddLearner", at, func(c *cluster) error {
		if slices.ContainsFunc(c.members, func(m etcd.Member) bool { return m.Learner || m.Address() == learner }) {
			return errors.New("etcdserver: too many learner members in cluster")
		}
		c.members = append(c.members, etcd.Member{ID: e.newID(), PeerURLs: []string{etcd.PeerURL(learner)}, Learner: true})
		return nil
	})
}

func (e fakeEtcd) Promote(_ context.Context, at netip.Addr, id etcd.ID) error {
	_, err := e.through("Promote", at, func(c *cluster) error {
		for i, member := range c.members {
			c.members[i].Learner = member.Learner && member.ID != id
		}
		return nil
	})
	return err
}

func (e fakeEtcd) Remove(_ context.Context, at netip.Addr, id etcd.ID) error {
	_, err := e.through("Remove", at, func(c *cluster) error {
		c.members = slices.DeleteFunc(c.members, func(m etcd.Member) bool { return m.ID == id })
		return nil
	})
	return err
}

func (e fakeEtcd) Snapshot(_ context.Context, out io.Writer) error {
	return fakeData{e.machine}.Snapshot(out)
}

type fakeData struct{ *machine }

func (d fakeData) Exists() bool    { return dataUnder(d.root).Exists() }
func (d fakeData) HasStaged() bool { return d.staged != nil }

func (d fakeData) DropStaged() error {
	return d.call("DropStaged", func() error { d.staged = nil; return nil })
}
func (d fakeData) SetAside() error { return d.call("SetAside", d.setAside) }

func (d fakeData) setAside() error {
	if d.runs(kubeadm.Etcd) {
		d.t.Error(d.name + " moves its data while etcd runs")
	}
	if d.data != nil {
		d.aside, d.data = append(d.aside, d.data), nil
	}
	return d.mirrorData()
}

func (d fakeData) Snapshot(out io.Writer) error {
	return d.call("Snapshot", func() error { return json.NewEncoder(out).Encode(d.data.objects) })
}

func (d fakeData) Stage(_ context.Context, snapshot io.Reader) error {
	return d.call("Stage", func() (err error) {
		d.staged, err = io.ReadAll(snapshot)
		return err
	})
}

func (d fakeData) Restore(_ context.Context, name string, address netip.Addr, _ string, _ time.Time) error {
	return d.call("Restore", func() error {
		var objects map[string][]byte
		if err := errors.Join(json.Unmarshal(d.staged, &objects), d.setAside()); err != nil {
			return err
		}
		d.data = d.newCluster(name, address, objects)
		return d.mirrorData()
	})
}

type fakeAPI struct {
	apiClient
	*machine
}

func (a fakeAPI) request(what string, work func(objects map[string][]byte) error) error {
	return a.call(what, func() error {
		if !a.serves() {
			return errors.New("the API server does not answer")
		}
		return work(a.data.objects)
	})
}

func (a fakeAPI) probe() error {
	return a.request("a probe", func(map[string][]byte) error { return nil })
}

func (a fakeAPI) apiServer(context.Context, netip.AddrPort) error   { return a.probe() }
func (a fakeAPI) adminAccess(context.Context, netip.AddrPort) error { return a.probe() }
func (a fakeAPI) controllerManager(context.Context) error           { return a.probe() }
func (a fakeAPI) Delete(context.Context, string) error              { return a.probe() }

func (a fakeAPI) CreateIfAbsent(context.Context, string, []byte) error { return a.probe() }

func (a fakeAPI) Get(_ context.Context, path string, reply any) error {
	return a.request("Get", func(objects map[string][]byte) error {
		if objects[path] == nil {
			return apierrors.NewNotFound(schema.GroupResource{}, path)
		}
		return json.Unmarshal(objects[path], reply)
	})
}

func (a fakeAPI) Annotation(ctx context.Context, path, key string) (string, error) {
	var object secret
	err := a.Get(ctx, path, &object)
	return object.Metadata.Annotations[key], err
}

// Create is only ever for the Lease.
func (a fakeAPI) Create(_ context.Context, path string, object any) error {
	return a.request("Create", func(objects map[string][]byte) (err error) {
		if objects[path+"/"+turnName] != nil {
			return apierrors.NewAlreadyExists(schema.GroupResource{}, path)
		}
		objects[path+"/"+turnName], err = versioned(object.(lease), a.newID())
		return err
	})
}

func versioned(object lease, version etcd.ID) ([]byte, error) {
	object.Metadata.ResourceVersion = string(version)
	return json.Marshal(object)
}

// Patch replaces the object, as the patches in these tests hold all of it that is read.
func (a fakeAPI) Patch(_ context.Context, path string, patch []byte) error {
	return a.request("Patch", func(objects map[string][]byte) (err error) {
		if !strings.HasPrefix(path, leases) {
			objects[path] = patch
			return nil
		}
		var stored, next lease
		must(a.t, errors.Join(json.Unmarshal(objects[path], &stored), json.Unmarshal(patch, &next)))
		if stored.Metadata != next.Metadata {
			return apierrors.NewConflict(schema.GroupResource{}, path, nil)
		}
		objects[path], err = versioned(next, a.newID())
		return err
	})
}

func (a fakeAPI) PatchConfigMap(ctx context.Context, _, name string, change kubeapi.ConfigMapChange) error {
	patch, err := json.Marshal(change)
	must(a.t, err)
	return a.Patch(ctx, publicConfigMaps+"/"+name, patch)
}

type fakePeers struct {
	memberPortClient
	*machine
}

func (p fakePeers) reach(host string) (peer port, err error) {
	err = p.call("a peer's port", func() error {
		target := p.at(host)
		if target == nil {
			return errors.New("no answer")
		}
		peer = port{target.supervisor}
		return nil
	})
	return peer, err
}

func (p fakePeers) Status(ctx context.Context, host string) (memberapi.Status, error) {
	peer, err := p.reach(host)
	if err != nil {
		return memberapi.Status{}, err
	}
	return peer.status(ctx), nil
}

func (p fakePeers) Spec(_ context.Context, host string) (clusterspec.Spec, error) {
	peer, err := p.reach(host)
	if err != nil {
		return clusterspec.Spec{}, err
	}
	whole, _, err := readSpec(peer.root)
	return whole, err
}
