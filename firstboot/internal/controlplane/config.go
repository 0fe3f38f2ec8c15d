package controlplane

import (
	"crypto/sha256"
	"encoding/hex"
	"encoding/json"
	"net/netip"

	"imgbuild/pkg/nodeconfig"
)

const kubeadmAPIVersion = "kubeadm.k8s.io/v1beta4"

// kubeadmConfig holds the fields of kubeadm's types that we set. kubeadm's own Go types
// come only with all of Kubernetes.
type kubeadmConfig struct {
	init    initConfiguration
	cluster clusterConfiguration
}

type initConfiguration struct {
	APIVersion       string           `json:"apiVersion"`
	Kind             string           `json:"kind"`
	BootstrapTokens  []bootstrapToken `json:"bootstrapTokens"`
	LocalAPIEndpoint apiEndpoint      `json:"localAPIEndpoint"`
	NodeRegistration nodeRegistration `json:"nodeRegistration"`
	Timeouts         timeouts         `json:"timeouts"`
}

type bootstrapToken struct {
	TTL    string   `json:"ttl"`
	Groups []string `json:"groups"`
}

type apiEndpoint struct {
	AdvertiseAddress netip.Addr `json:"advertiseAddress"`
	BindPort         uint16     `json:"bindPort"`
}

type nodeRegistration struct {
	Name            string `json:"name"`
	CRISocket       string `json:"criSocket"`
	ImagePullPolicy string `json:"imagePullPolicy"`
}

type timeouts struct {
	ControlPlaneComponentHealthCheck string `json:"controlPlaneComponentHealthCheck"`
	KubernetesAPICall                string `json:"kubernetesAPICall"`
}

type clusterConfiguration struct {
	APIVersion           string     `json:"apiVersion"`
	Kind                 string     `json:"kind"`
	ClusterName          string     `json:"clusterName"`
	KubernetesVersion    string     `json:"kubernetesVersion"`
	ControlPlaneEndpoint string     `json:"controlPlaneEndpoint"`
	ImageRepository      string     `json:"imageRepository"`
	EncryptionAlgorithm  string     `json:"encryptionAlgorithm"`
	Networking           networking `json:"networking"`
	Etcd                 etcd       `json:"etcd"`
	APIServer            component  `json:"apiServer"`
	ControllerManager    component  `json:"controllerManager"`
	Scheduler            component  `json:"scheduler"`
	DNS                  addon      `json:"dns"`
	Proxy                addon      `json:"proxy"`
}

type networking struct {
	PodSubnet     string `json:"podSubnet"`
	ServiceSubnet string `json:"serviceSubnet"`
	DNSDomain     string `json:"dnsDomain"`
}

type etcd struct {
	Local localEtcd `json:"local"`
}

type localEtcd struct {
	ImageTag  string     `json:"imageTag"`
	ExtraArgs []argument `json:"extraArgs"`
}

type component struct {
	CertSANs  []string   `json:"certSANs,omitempty"`
	ExtraArgs []argument `json:"extraArgs,omitempty"`
}

type argument struct {
	Name  string `json:"name"`
	Value string `json:"value"`
}

type addon struct {
	Disabled bool `json:"disabled"`
}

func newKubeadmConfig(options Options, local netip.AddrPort) kubeadmConfig {
	return kubeadmConfig{
		init: initConfiguration{
			APIVersion: kubeadmAPIVersion,
			Kind:       "InitConfiguration",
			// kubeadm insists on making a token. This one is born expired, in a group without rights.
			BootstrapTokens:  []bootstrapToken{{TTL: "1ns", Groups: []string{"system:bootstrappers:imgbuild:unused"}}},
			LocalAPIEndpoint: apiEndpoint{local.Addr(), local.Port()},
			NodeRegistration: nodeRegistration{
				Name:            options.Name,
				CRISocket:       "unix:///run/containerd/containerd.sock",
				ImagePullPolicy: "Never",
			},
			// The first also sets how long the static pods' startup probes wait.
			Timeouts: timeouts{ControlPlaneComponentHealthCheck: "15m", KubernetesAPICall: "5m"},
		},
		cluster: clusterConfiguration{
			APIVersion:           kubeadmAPIVersion,
			Kind:                 "ClusterConfiguration",
			ClusterName:          options.Cluster.Name,
			KubernetesVersion:    "v" + options.Image.Kubernetes,
			ControlPlaneEndpoint: options.Cluster.Endpoint,
			ImageRepository:      nodeconfig.ImageRepository,
			EncryptionAlgorithm:  "ECDSA-P256", // RSA keys take minutes on an emulated CPU
			Networking:           networking{options.Cluster.PodSubnet, options.Cluster.ServiceSubnet, options.Cluster.DNSDomain},
			Etcd: etcd{localEtcd{
				ImageTag: options.Image.EtcdTag,
				// etcd derives from these how long a request may wait for a slow disk.
				ExtraArgs: []argument{{"heartbeat-interval", "250"}, {"election-timeout", "2500"}},
			}},
			APIServer: component{CertSANs: []string{"localhost", "127.0.0.1"}}, // for tunnels and forwarded ports
			ControllerManager: component{ExtraArgs: []argument{
				// It exits when a stall outlasts the deadline. With no election at all it would
				// exit whenever the API server took over ten seconds to start.
				{"leader-elect-renew-deadline", "40s"},
				{"leader-elect-lease-duration", "45s"},
				{"flex-volume-plugin-dir", "/var/lib/kubelet/volumeplugins"}, // the default is in the read-only /usr
				{"controllers", "*,bootstrapsigner,tokencleaner,-certificatesigningrequest-approving-controller"},
				{"kube-api-qps", "200"},
				{"kube-api-burst", "400"},
			}},
			// A lone scheduler has nobody to hand over to.
			Scheduler: component{ExtraArgs: []argument{{"leader-elect", "false"}}},
			DNS:       addon{Disabled: true},
			Proxy:     addon{Disabled: true},
		},
	}
}

// local returns the config with this machine's address as the endpoint. Kubeconfigs made
// from it work whether or not the endpoint's name resolves here.
func (c kubeadmConfig) local() kubeadmConfig {
	endpoint := c.init.LocalAPIEndpoint
	c.cluster.ControlPlaneEndpoint = netip.AddrPortFrom(endpoint.AdvertiseAddress, endpoint.BindPort).String()
	return c
}

// text returns the two YAML documents that kubeadm reads.
func (c kubeadmConfig) text() []byte {
	// These types hold nothing that could fail to marshal.
	first, _ := json.MarshalIndent(c.init, "", "  ")
	second, _ := json.MarshalIndent(c.cluster, "", "  ")
	return []byte("---\n" + string(first) + "\n---\n" + string(second) + "\n")
}

func (c kubeadmConfig) digest() string {
	sum := sha256.Sum256(c.text())
	return "sha256:" + hex.EncodeToString(sum[:])
}
