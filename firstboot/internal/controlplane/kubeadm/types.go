package kubeadm

import (
	"encoding/json"
	"net/netip"
)

const apiVersion = "kubeadm.k8s.io/v1beta4"

// config holds the fields of kubeadm's types that we set. kubeadm's own Go types
// come only with all of Kubernetes.
type config struct {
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
	Patches          patches          `json:"patches"`
}

type patches struct {
	Directory string `json:"directory"`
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
	CertSANs     []string   `json:"certSANs,omitempty"`
	ExtraArgs    []argument `json:"extraArgs,omitempty"`
	ExtraEnvs    []argument `json:"extraEnvs,omitempty"`
	ExtraVolumes []volume   `json:"extraVolumes,omitempty"`
}

type volume struct {
	Name      string `json:"name"`
	HostPath  string `json:"hostPath"`
	MountPath string `json:"mountPath"`
	ReadOnly  bool   `json:"readOnly"`
}

type argument struct {
	Name  string `json:"name"`
	Value string `json:"value"`
}

type addon struct {
	Disabled bool `json:"disabled"`
}

// text returns the two YAML documents that kubeadm reads.
func (c config) text() []byte {
	// These types hold nothing that could fail to marshal.
	first, _ := json.MarshalIndent(c.init, "", "  ")
	second, _ := json.MarshalIndent(c.cluster, "", "  ")
	return []byte("---\n" + string(first) + "\n---\n" + string(second) + "\n")
}
