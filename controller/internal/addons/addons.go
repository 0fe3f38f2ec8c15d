// Package addons is the Kubernetes objects of the pod network, kube-proxy and cluster DNS.
package addons

import (
	"bytes"
	"embed"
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
	"imgbuild/internal/sys/hostnet"
	"imgbuild/internal/text/problem"
	"imgbuild/pkg/nodeconfig"
)

//go:embed objects
var files embed.FS

var templates = template.Must(template.New("").Funcs(template.FuncMap{"json": quote}).ParseFS(files, "objects/*"))

// values are what the templates may use.
type values struct {
	Repository              string
	APIHost, APIPort        string
	PodSubnet               netip.Prefix
	DNSAddress              netip.Addr
	DNSDomain, Corefile     string
	ProblemDir, UpstreamDir string
}

// Objects returns the objects to apply, in order, and those that spec has switched off.
func Objects(spec clusterspec.Spec) (wanted, unwanted []json.RawMessage, err error) {
	v, err := valuesOf(spec)
	if err != nil {
		return nil, nil, problem.Errorf("the add-ons cannot be made from the cluster's settings (%w)", err).WithRemedy("run 'imgbuild cluster apply'")
	}
	for _, addon := range []struct {
		file string
		off  bool
	}{
		{"kube-proxy.yaml", spec.Network.NoKubeProxy},
		{"routes.yaml", spec.Network.NoPlugin},
		{"coredns.yaml", false},
	} {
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
		ProblemDir: path.Dir(hostnet.ProblemPath), UpstreamDir: path.Dir(hostnet.UpstreamPath),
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
