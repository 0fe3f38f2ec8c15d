// Package addons is the Kubernetes objects of what imgbuild runs in a cluster.
package addons

import (
	"bytes"
	"embed"
	"encoding/base64"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"net"
	"net/netip"
	"path"
	"strings"
	"text/template"

	"k8s.io/apimachinery/pkg/util/validation"
	"k8s.io/apimachinery/pkg/util/yaml"

	"imgbuild/internal/api/clusterspec"
	"imgbuild/internal/api/clusterstate"
	"imgbuild/internal/sys/hostnet"
	"imgbuild/internal/text/problem"
	"imgbuild/pkg/nodeconfig"
)

//go:embed objects
var files embed.FS

var templates = template.Must(template.New("").Funcs(template.FuncMap{"json": quote}).ParseFS(files, "objects/*"))

// values are what the templates may use.
type values struct {
	Repository                      string
	APIHost, APIPort                string
	PodSubnet                       netip.Prefix
	DNSAddress                      netip.Addr
	DNSDomain, Corefile             string
	ProblemDir, UpstreamDir         string
	NetworkPolicy, IsDefaultClass   bool
	StorageClass, Provisioner       string
	AddOnsLabel, VolumesLabel       string
	MetricsCertificateDir, CABundle string
	TrustDigest                     string
	MaxUnavailable                  string
}

// The names of the add-on that serves 'kubectl top'.
const (
	MetricsAPIService = "v1beta1.metrics.k8s.io"
	MetricsService    = "imgbuild-metrics-server"
)

// Surroundings are what the add-ons must fit in with.
type Surroundings struct {
	// CA is the cluster's, as PEM.
	CA []byte
	// OtherStorage says that claims without a class are meant for the user's own class or volumes.
	OtherStorage bool
	// OtherMetrics says that the metrics API is the user's own.
	OtherMetrics bool
	// ServesMetrics says that the metrics API is registered, or that a pod is ready to serve it.
	ServesMetrics bool
}

// Objects returns the objects to apply, in order, and those that spec has switched off.
func Objects(spec clusterspec.Spec, around Surroundings) (wanted, unwanted []json.RawMessage, err error) {
	v, err := valuesOf(spec)
	if err != nil {
		return nil, nil, problem.Errorf("the add-ons cannot be made from the cluster's settings (%w)", err).WithRemedy("run 'imgbuild cluster apply'")
	}
	v.IsDefaultClass, v.CABundle = !around.OtherStorage, base64.StdEncoding.EncodeToString(around.CA)
	if spec.Trust.CAs != "" { // During a rotation, the control planes sign with different CAs.
		v.CABundle, v.TrustDigest = base64.StdEncoding.EncodeToString([]byte(spec.Trust.CAs)), spec.Trust.Digest()
	}
	type addon struct {
		file string
		off  bool
	}
	all := []addon{
		{"kube-proxy.yaml", spec.Network.NoKubeProxy},
		{"routes.yaml", spec.Network.NoPlugin},
		{"coredns.yaml", false},
		{"volumes.yaml", spec.AddOns.NoVolumes},
	}
	// An API that is registered and does not answer keeps namespaces from being deleted.
	if !around.OtherMetrics {
		all = append(all, addon{"metrics-api.yaml", spec.AddOns.NoMetricsServer || !around.ServesMetrics})
	}
	all = append(all, addon{"metrics-server.yaml", spec.AddOns.NoMetricsServer || around.OtherMetrics})
	for _, addon := range all {
		objects, err := render(addon.file, v)
		if err != nil {
			return nil, nil, fmt.Errorf("%s: %w", addon.file, err)
		}
		if addon.off {
			unwanted = append(unwanted, objects...)
		} else {
			wanted = append(wanted, objects...)
		}
	}
	return wanted, unwanted, nil
}

func valuesOf(spec clusterspec.Spec) (v values, err error) {
	v = values{
		Repository: nodeconfig.ImageRepository, DNSDomain: spec.Cluster.DNSDomain,
		ProblemDir: path.Dir(hostnet.ProblemPath), UpstreamDir: path.Dir(hostnet.UpstreamPath), NetworkPolicy: spec.EnforcesPolicy(),
		StorageClass: clusterstate.StorageClass, Provisioner: clusterstate.Provisioner, MetricsCertificateDir: clusterstate.MetricsCertificateDir,
		AddOnsLabel: clusterstate.AddOnsLabel, VolumesLabel: clusterstate.VolumesLabel,
	}
	// A pod with the old endpoint serves no longer, and one on a node that is off would hold up all others.
	v.MaxUnavailable = "10%"
	if spec.Move.From != spec.Move.To {
		v.MaxUnavailable = "100%"
	}
	if v.APIHost, v.APIPort, err = net.SplitHostPort(spec.Cluster.Endpoint); err != nil {
		return v, fmt.Errorf("the endpoint: %w", err)
	}
	if v.PodSubnet, err = netip.ParsePrefix(spec.Cluster.PodSubnet); err != nil {
		return v, fmt.Errorf("the pod subnet: %w", err)
	}
	if v.DNSAddress, err = spec.DNSAddress(); err != nil {
		return v, fmt.Errorf("the service subnet: %w", err)
	}
	// A Corefile expands variables even within quotes, so only a plain name may enter it.
	if len(validation.IsDNS1123Subdomain(v.DNSDomain)) > 0 {
		return v, fmt.Errorf("the service domain %.80q is not a DNS name", v.DNSDomain)
	}
	var corefile strings.Builder
	err = templates.ExecuteTemplate(&corefile, "Corefile", v)
	v.Corefile = corefile.String()
	return v, err
}

func render(file string, v values) (objects []json.RawMessage, err error) {
	var text bytes.Buffer
	if err := templates.ExecuteTemplate(&text, file, v); err != nil {
		return nil, err
	}
	decoder := yaml.NewYAMLToJSONDecoder(&text)
	for {
		var object json.RawMessage
		if err := decoder.Decode(&object); errors.Is(err, io.EOF) {
			return objects, nil
		} else if err != nil {
			return nil, err
		}
		objects = append(objects, object)
	}
}

// quote joins its arguments into one JSON string, which YAML reads as text whatever it holds.
func quote(parts ...any) (string, error) {
	var text strings.Builder
	for _, part := range parts {
		fmt.Fprint(&text, part)
	}
	quoted, err := json.Marshal(text.String())
	return string(quoted), err
}
