package kubeadm

import (
	"crypto/sha256"
	"encoding/hex"
	"encoding/json"
	"fmt"
	"maps"
	"net/netip"
	"slices"
	"strings"

	"imgbuild/firstboot/internal/controlplane/authorization"
	"imgbuild/internal/api/clusterkeys"
	"imgbuild/internal/api/clusterspec"
	"imgbuild/pkg/nodeconfig"
)

// Settings are all that a control plane's files follow from, beside the CAs.
type Settings struct {
	Name string
	// Local is where the API server listens on this machine.
	Local   netip.AddrPort
	Cluster nodeconfig.Cluster
	Image   nodeconfig.Image
	// Several says that the cluster lists more than one control plane.
	Several bool
	Etcd    EtcdStart
	Tuning  Tuning
	Keyring clusterkeys.Keyring
	// Rotated says that ca.crt may hold two CAs.
	Rotated bool
}

// EtcdStart is what etcd reads while it has no data yet.
type EtcdStart struct {
	// Token gives a new cluster an ID of its own. Without one it would have that of any
	// earlier cluster at the same address, and take its members' messages.
	Token string `json:"token,omitempty"`
	// Members is "NAME=URL,..." on a further control plane, which includes itself.
	Members string `json:"members,omitempty"`
}

// Tuning is the part of a Spec that can keep a control plane from starting.
type Tuning struct {
	SANs              []string              `json:"sans,omitempty"`
	APIServer         clusterspec.Component `json:"apiServer,omitzero"`
	ControllerManager clusterspec.Component `json:"controllerManager,omitzero"`
	CABundle          string                `json:"caBundle,omitempty"`
	PodSecurity       string                `json:"podSecurity,omitempty"`
	AuditLog          bool                  `json:"auditLog,omitempty"`
}

// TuningOf returns that part of spec.
func TuningOf(spec clusterspec.Spec) Tuning {
	return Tuning{spec.SANs, spec.APIServer, spec.ControllerManager, spec.CABundle, spec.PodSecurity, spec.AuditLog}
}

// Digest changes whenever the Tuning does.
func (t Tuning) Digest() string { return digest(t) }

// ClusterDigest is the same on all control planes that run one release.
func (s Settings) ClusterDigest() string { return digest(s.Cluster, s.Image.Kubernetes) }

func digest(inputs ...any) string {
	text, _ := json.Marshal(inputs) // This package's types hold nothing that could fail.
	sum := sha256.Sum256(text)
	return "sha256:" + hex.EncodeToString(sum[:])
}

// patientElection outlasts a stall. A leader exits when one outlasts the deadline.
var patientElection = []argument{{"leader-elect-renew-deadline", "40s"}, {"leader-elect-lease-duration", "45s"}}

func (s Settings) config() config {
	return config{
		init: initConfiguration{
			APIVersion: apiVersion,
			Kind:       "InitConfiguration",
			// kubeadm insists on making a token. This one is born expired, in a group without rights.
			BootstrapTokens:  []bootstrapToken{{TTL: "1ns", Groups: []string{"system:bootstrappers:imgbuild:unused"}}},
			LocalAPIEndpoint: apiEndpoint{s.Local.Addr(), s.Local.Port()},
			NodeRegistration: nodeRegistration{
				Name:            s.Name,
				CRISocket:       "unix:///run/containerd/containerd.sock",
				ImagePullPolicy: "Never",
			},
			// The first also sets how long the static pods' startup probes wait.
			Timeouts: timeouts{ControlPlaneComponentHealthCheck: "15m", KubernetesAPICall: "5m"},
			Patches:  patches{"/usr/share/imgbuild/kubeadm-patches"},
		},
		cluster: clusterConfiguration{
			APIVersion:           apiVersion,
			Kind:                 "ClusterConfiguration",
			ClusterName:          s.Cluster.Name,
			KubernetesVersion:    "v" + s.Image.Kubernetes,
			ControlPlaneEndpoint: s.Cluster.Endpoint,
			ImageRepository:      nodeconfig.ImageRepository,
			EncryptionAlgorithm:  "ECDSA-P256", // RSA keys take minutes on an emulated CPU
			Networking:           networking{s.Cluster.PodSubnet, s.Cluster.ServiceSubnet, s.Cluster.DNSDomain},
			Etcd:                 etcd{s.etcd()},
			APIServer:            s.apiServer(),
			ControllerManager:    s.controllerManager(),
			Scheduler:            s.scheduler(),
			DNS:                  addon{Disabled: true},
			Proxy:                addon{Disabled: true},
		},
	}
}

func (s Settings) etcd() localEtcd {
	// A peer's connections may leave from its DHCP address, which is in no certificate. The
	// etcd CA still has to have signed it.
	anySource := "peer-skip-client-san-verification"
	if strings.HasPrefix(s.Image.EtcdTag, "3.5.") {
		anySource = "experimental-" + anySource
	}
	// etcd derives from the first two how long a request may wait for a slow disk.
	args := []argument{{"heartbeat-interval", "250"}, {"election-timeout", "2500"}, {anySource, "true"}}
	if own := s.Local.Addr(); own.Is6() {
		// kubeadm would leave out IPv4's loopback, by which the agent reaches etcd.
		urls := "https://127.0.0.1:2379,https://[::1]:2379,https://" + netip.AddrPortFrom(own, 2379).String()
		args = append(args, argument{"listen-client-urls", urls})
	}
	if s.Etcd.Token != "" {
		args = append(args, argument{"initial-cluster-token", s.Etcd.Token})
	}
	if s.Etcd.Members != "" {
		args = append(args, argument{"initial-cluster", s.Etcd.Members}, argument{"initial-cluster-state", "existing"})
	}
	return localEtcd{ImageTag: s.Image.EtcdTag, ExtraArgs: args}
}

func (s Settings) apiServer() component {
	user := s.Tuning.APIServer
	user.Args = authorization.Flags(user.Args)
	c := s.tuned(user, slices.Concat([]argument{
		{"kubelet-certificate-authority", pkiDir + "/ca.crt"},
		{"kubelet-preferred-address-types", "InternalIP,ExternalIP,Hostname"},
	}, s.encryptionArguments(), s.Tuning.policyArguments()))
	c.ExtraVolumes = append(c.ExtraVolumes, s.Tuning.policyVolumes()...)
	c.CertSANs = append([]string{"localhost", "127.0.0.1"}, s.Tuning.SANs...) // the first two for tunnels and forwarded ports
	return c
}

func (s Settings) controllerManager() component {
	// Even a lone one elects: otherwise it exits whenever the API server takes over ten seconds to start.
	own := append([]argument{
		{"flex-volume-plugin-dir", "/var/lib/kubelet/volumeplugins"}, // the default is in the read-only /usr
		// imgbuild-controller decides on kubelets' certificates.
		{"controllers", "*,bootstrapsigner,tokencleaner,-certificatesigningrequest-approving-controller"},
		{"kube-api-qps", "200"},
		{"kube-api-burst", "400"},
	}, patientElection...)
	if s.Rotated {
		own = append(own, argument{"cluster-signing-cert-file", clusterkeys.SigningCAPath})
	}
	return s.tuned(s.Tuning.ControllerManager, own)
}

func (s Settings) scheduler() component {
	if s.Several {
		return component{ExtraArgs: patientElection}
	}
	return component{ExtraArgs: []argument{{"leader-elect", "false"}}} // It has nobody to hand over to.
}

// tuned lays the user's wishes over our own arguments.
func (s Settings) tuned(user clusterspec.Component, own []argument) component {
	c := component{ExtraArgs: slices.DeleteFunc(own, func(a argument) bool {
		_, replaced := user.Args[a.Name]
		return replaced
	})}
	for _, name := range slices.Sorted(maps.Keys(user.Args)) {
		c.ExtraArgs = append(c.ExtraArgs, argument{name, user.Args[name]})
	}
	for i, mount := range user.Mounts {
		c.ExtraVolumes = append(c.ExtraVolumes, volume{fmt.Sprintf("extra-%d", i), mount.HostPath, mount.MountPath, !mount.Writable})
	}
	if s.Tuning.CABundle != "" {
		c.ExtraEnvs = []argument{{"SSL_CERT_DIR", "/etc/ssl/certs:" + bundleDir}}
	}
	return c
}
