package controlplane

import (
	"context"
	"crypto/x509"
	"encoding/pem"
	"errors"
	"io"
	"net/netip"
	"path/filepath"
	"time"

	"k8s.io/client-go/util/keyutil"

	"imgbuild/firstboot/internal/controlplane/endpoint"
	"imgbuild/firstboot/internal/controlplane/etcd"
	"imgbuild/firstboot/internal/controlplane/kubeadm"
	"imgbuild/firstboot/internal/host/address"
	"imgbuild/firstboot/internal/host/systemd"
	"imgbuild/firstboot/internal/kubeapi"
	"imgbuild/internal/api/clusterkeys"
	"imgbuild/internal/api/clusterspec"
	"imgbuild/internal/api/clusterstate"
	"imgbuild/internal/api/clustertls"
	"imgbuild/internal/api/memberapi"
)

// system is all that a control plane acts on, other than the files under its root.
type system struct {
	units     units
	machine   podFiles
	etcd      etcdClient
	data      etcdData
	addresses addresses
	endpoint  endpointKeeper
	// api is the server on this machine.
	api        apiClient
	probes     probes
	memberPort memberPortClient
	// ca is the cluster's CA, in PEM.
	ca []byte
	// authorities are those that the agent has started with.
	authorities clusterkeys.Authorities
}

type units interface {
	Start(ctx context.Context, unit string) error
	Stop(ctx context.Context, unit string) error
	Restart(ctx context.Context, unit string) error
}

// podFiles is kubeadm.Machine.
type podFiles interface {
	HasCredentials(kubeadm.Settings) bool
	MakeCredentials(context.Context, kubeadm.Settings) error
	NameFoundings(ids []string) error
	Certificates() []memberapi.Certificate
	Need(now time.Time) kubeadm.Need
	Outdate() error

	MakeMounts(kubeadm.Tuning) error
	Has(kubeadm.Settings, kubeadm.Pod) bool
	Start(context.Context, kubeadm.Settings, ...kubeadm.Pod) error
	Stop(ctx context.Context, node string, pods ...kubeadm.Pod) error
	HasStopped() bool
	ForgetStopped()
	IsDown(ctx context.Context, node string, pod kubeadm.Pod) bool
	WatchCrashes(node string, pod kubeadm.Pod) (check func() error)

	Upload(context.Context, kubeadm.Settings) error
	AllowTokens(context.Context, kubeadm.Settings) error
}

// etcdClient is etcd.Client.
type etcdClient interface {
	Members(ctx context.Context, at netip.Addr) (etcd.Membership, error)
	KnownMembers(ctx context.Context, at netip.Addr) (etcd.Membership, error)
	Leader(ctx context.Context, at netip.Addr) (etcd.ID, error)
	Version(ctx context.Context, at netip.Addr) (string, error)
	AddLearner(ctx context.Context, at, learner netip.Addr) (etcd.Membership, error)
	Promote(ctx context.Context, at netip.Addr, id etcd.ID) error
	Move(ctx context.Context, at netip.Addr, id etcd.ID, to netip.Addr) error
	Remove(ctx context.Context, at netip.Addr, id etcd.ID) error
	Snapshot(context.Context, io.Writer) error

	Space(context.Context) (etcd.Space, error)
	Compact(context.Context, etcd.Space) error
	CompactAll(context.Context) error
	Defragment(context.Context) error
	ClearAlarm(context.Context, etcd.Alarm) error
}

// etcdData is etcd.Data.
type etcdData interface {
	Exists() bool
	SetAside() error
	Snapshot(io.Writer) error
	Stage(context.Context, io.Reader) error
	HasStaged() bool
	DropStaged() error
	Restore(ctx context.Context, name string, address netip.Addr, token string, now time.Time) error
}

// addresses are address.Holder and address.MainLink.
type addresses interface {
	Hold(ctx context.Context, address, pods netip.Prefix) error
	Drop() error
	MainAddress(ctx context.Context, pods, within netip.Prefix) (netip.Addr, error)
}

// endpointKeeper is endpoint.Keeper.
type endpointKeeper interface {
	Own(ctx context.Context, spec clusterspec.Spec, own netip.Addr, pods netip.Prefix) error
	Disown() error
	Answers() bool
	Share(ctx context.Context, spec clusterspec.Spec, local netip.AddrPort, pods netip.Prefix) error
	Yield(context.Context) error
}

// apiClient is kubeapi.Client.
type apiClient interface {
	Get(ctx context.Context, path string, reply any) error
	Annotation(ctx context.Context, path, key string) (string, error)
	Create(ctx context.Context, path string, object any) error
	CreateIfAbsent(ctx context.Context, path string, object []byte) error
	Patch(ctx context.Context, path string, patch []byte) error
	PatchConfigMap(ctx context.Context, namespace, name string, change kubeapi.ConfigMapChange) error
	Delete(ctx context.Context, path string) error
	Denies(context.Context, kubeapi.Identity) (bool, error)
}

// probes fail unless a pod of this machine works.
type probes interface {
	apiServer(ctx context.Context, server netip.AddrPort) error
	adminAccess(ctx context.Context, server netip.AddrPort) error
	controllerManager(context.Context) error
}

// memberPortClient is memberapi.Client.
type memberPortClient interface {
	Status(ctx context.Context, host string) (memberapi.Status, error)
	Spec(ctx context.Context, host string) (clusterspec.Spec, error)
	Revocations(ctx context.Context, host string) (clusterstate.Revocations, error)
	Keyring(ctx context.Context, host string) (clusterkeys.Keyring, error)
}

func realSystem(root string, machine *kubeadm.Machine, authority *clustertls.Authority, port uint16) (system, error) {
	ca := certificatePEM(authority.Certificate())
	forPeers, peersErr := authority.Issue(userName, clustertls.ControlPlanes)
	etcdClient, etcdErr := connectEtcd(root)
	api, apiErr := connect(authority, clustertls.Masters, netip.AddrPortFrom(etcd.Local, port))
	authorities, authoritiesErr := clusterkeys.ReadAuthorities(root)
	return system{
		units: systemd.Manager{}, machine: machine, etcd: etcdClient, data: dataUnder(root), endpoint: &endpoint.Keeper{},
		addresses: &struct {
			address.Holder
			address.MainLink
		}{},
		api: api, probes: httpProbes{newAPIProbeClient(ca), authority}, ca: ca, authorities: authorities,
		memberPort: memberapi.NewClient(forPeers, clustertls.Pins(authority.Trusted())),
	}, errors.Join(peersErr, etcdErr, apiErr, authoritiesErr)
}

func connectEtcd(root string) (*etcd.Client, error) {
	authority, err := clustertls.LoadAuthority(filepath.Join(root, clustertls.PKIDir, "etcd"))
	if err != nil {
		return nil, err
	}
	own, err := authority.Issue(userName, clustertls.ControlPlanes)
	return etcd.NewClient(own, authority.Trusted()...), err
}

// connect returns a client in a group, with a key that is only in memory.
func connect(authority *clustertls.Authority, group string, server netip.AddrPort) (*kubeapi.Client, error) {
	pair, err := authority.Issue(userName, group)
	if err != nil {
		return nil, err
	}
	key, err := keyutil.MarshalPrivateKeyToPEM(pair.PrivateKey)
	if err != nil {
		return nil, err
	}
	return kubeapi.New(kubeapi.Access{Server: "https://" + server.String(), CA: certificatePEM(authority.Certificate()),
		ClientCert: certificatePEM(pair.Leaf), ClientKey: key})
}

func certificatePEM(certificate *x509.Certificate) []byte {
	return pem.EncodeToMemory(&pem.Block{Type: "CERTIFICATE", Bytes: certificate.Raw})
}

func dataUnder(root string) etcd.Data { return etcd.Data(filepath.Join(root, string(etcd.DataDir))) }
