// Package kubelet writes the files that the stock kubelet reads, at kubeadm's paths, and
// reads the certificate that it obtains.
package kubelet

import (
	"cmp"
	"context"
	_ "embed"
	"errors"
	"fmt"
	"maps"
	"net/netip"
	"os"
	"path/filepath"
	"slices"
	"strings"

	"go.yaml.in/yaml/v3"

	"imgbuild/firstboot/internal/kubeapi"
	"imgbuild/internal/sys/fileio"
	"imgbuild/pkg/nodeconfig"
)

// Unit is the kubelet's service.
const Unit = "kubelet.service"

// The kubelet's files. kubelet.service and config.yaml name the same paths.
const (
	ConfigPath     = "/var/lib/kubelet/config.yaml"
	FlagsPath      = "/var/lib/kubelet/imgbuild-flags.env"
	CertDir        = "/var/lib/kubelet/pki"
	KubeconfigPath = "/etc/kubernetes/kubelet.conf"
	BootstrapPath  = "/etc/kubernetes/bootstrap-kubelet.conf"
	CAPath         = "/etc/kubernetes/pki/ca.crt"
	ManifestDir    = "/etc/kubernetes/manifests"
	dropInDir      = "/etc/kubernetes/kubelet.conf.d"
	// PoolPath leaves room before and after it for the drop-ins of the machine's owner.
	PoolPath = dropInDir + "/50-imgbuild-pool.conf"
)

//go:embed config.yaml
var baseConfig string

// DNS is how pods resolve the cluster's names.
type DNS struct {
	Servers []string `yaml:"clusterDNS,omitempty"`
	Domain  string   `yaml:"clusterDomain,omitempty"`
}

// Settings are what differs from node to node. Name and Labels must be valid, and so hold
// nothing that systemd would read as quoting or a space.
type Settings struct {
	Name   string
	Labels map[string]string
	Taints []nodeconfig.Taint
	DNS    DNS
	// Address is the node's own. Without one, the kubelet goes by the default route.
	Address netip.Addr
	// ServingCertificate has the kubelet ask the cluster for one. Somebody must approve it.
	ServingCertificate bool
	// PoolConfig is a KubeletConfiguration, or empty.
	PoolConfig string
	// Founding, if set, is the only one that the kubelet may talk to.
	Founding string
}

type taint struct {
	Key    string `yaml:"key"`
	Value  string `yaml:"value,omitempty"`
	Effect string `yaml:"effect"`
}

// Configure writes the kubelet's config and flags, and reports whether they changed.
func Configure(root string, settings Settings) (changed bool, err error) {
	for _, dir := range []string{ManifestDir, dropInDir} {
		if err := os.MkdirAll(filepath.Join(root, dir), 0o755); err != nil {
			return false, err
		}
	}
	site := struct {
		DNS                `yaml:",inline"`
		Taints             []taint  `yaml:"registerWithTaints"`
		ServingCertificate bool     `yaml:"serverTLSBootstrap,omitempty"`
		Defaults           defaults `yaml:",inline"`
	}{DNS: settings.DNS, ServingCertificate: settings.ServingCertificate, Defaults: defaultsBeside(root, settings.PoolConfig)}
	for _, t := range settings.Taints {
		site.Taints = append(site.Taints, taint(t))
	}
	siteConfig, err := yaml.Marshal(site)
	if err != nil {
		return false, err
	}
	configChanged, err := fileio.Keep(filepath.Join(root, ConfigPath), append([]byte(baseConfig), siteConfig...), 0o644)
	if err != nil {
		return false, err
	}
	var labels []string
	for _, key := range slices.Sorted(maps.Keys(settings.Labels)) {
		labels = append(labels, key+"="+settings.Labels[key])
	}
	flags := fmt.Sprintf("--hostname-override=%s --node-labels=%s", settings.Name, strings.Join(labels, ","))
	if settings.Address.IsValid() {
		flags += " --node-ip=" + settings.Address.String()
	}
	if settings.Founding != "" {
		path, err := keepFoundingKubeconfig(root, settings.Founding)
		if err != nil {
			return configChanged, err
		}
		flags += " --kubeconfig=" + path // It follows the unit's own, and so wins.
	}
	flagsChanged, err := fileio.Keep(filepath.Join(root, FlagsPath), []byte(`KUBELET_IMGBUILD_ARGS="`+flags+"\"\n"), 0o644)
	poolChanged, poolErr := keepPoolConfig(filepath.Join(root, PoolPath), settings.PoolConfig)
	return configChanged || flagsChanged || poolChanged, errors.Join(err, poolErr)
}

func keepPoolConfig(path, config string) (changed bool, err error) {
	if config == "" {
		return fileio.Exists(path), fileio.Remove(path)
	}
	return fileio.Keep(path, []byte(config), 0o644)
}

// ParseDNS takes the DNS settings from a KubeletConfiguration.
func ParseDNS(config string) (DNS, error) {
	var dns DNS
	err := yaml.Unmarshal([]byte(config), &dns)
	return dns, err
}

// ConfiguredDNS returns the settings that Configure last wrote, if any.
func ConfiguredDNS(root string) DNS {
	dns, _ := ParseDNS(fileio.Text(root, ConfigPath))
	return dns
}

// ClusterDNS reads what kubeadm publishes for kubelets, or else looks for the DNS Service.
// When the cluster withholds both there are no servers, and pods resolve as the host does.
func ClusterDNS(ctx context.Context, client *kubeapi.Client) (DNS, error) {
	config, err := client.ConfigMap(ctx, "kube-system", "kubelet-config")
	if err != nil && !kubeapi.IsMissingOrForbidden(err) {
		return DNS{}, err
	}
	dns, _ := ParseDNS(config["kubelet"]) // One that is damaged counts as absent.
	if len(dns.Servers) == 0 {
		address, err := client.ServiceIP(ctx, "kube-system", "kube-dns")
		if err != nil && !kubeapi.IsMissingOrForbidden(err) {
			return DNS{}, err
		}
		dns.Servers = []string{address}
	}
	dns.Servers = slices.DeleteFunc(dns.Servers, func(server string) bool {
		_, err := netip.ParseAddr(server)
		return err != nil
	})
	dns.Domain = cmp.Or(dns.Domain, "cluster.local")
	return dns, nil
}
