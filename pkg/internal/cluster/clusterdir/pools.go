package clusterdir

import (
	"fmt"
	"maps"
	"path/filepath"
	"regexp"
	"slices"
	"strings"

	"github.com/dustin/go-humanize"
	"sigs.k8s.io/yaml"

	"imgbuild/internal/text/problem"
	"imgbuild/internal/text/textfile"
	"imgbuild/pkg/internal/cluster/inventory"
	"imgbuild/pkg/internal/input/field"
	"imgbuild/pkg/internal/input/yamlfile"
)

// All pools go into one ConfigMap, along with the CA bundle.
const (
	maxPoolSize  = 64 << 10
	maxPoolsSize = 512 << 10
)

const (
	kubeletAPIVersion = "kubelet.config.k8s.io/v1beta1"
	kubeletKind       = "KubeletConfiguration"
)

var reservedKubeletKeys = []reserved{
	{"authentication authorization readOnlyPort", "it guards the kubelet's API", removeIt},
	{"rotateCertificates serverTLSBootstrap tlsCertFile tlsPrivateKeyFile", "the node gets and renews its own certificates", removeIt},
	{"staticPodPath staticPodURL*", "the control plane runs as static pods", "put a DaemonSet into manifests/"},
	{"registerNode providerID podCIDR", "each node registers as itself", removeIt},
	{"registerWithTaints", "taints come from the inventory", "put them into its taints column"},
	{"clusterDomain", "the whole cluster must agree on it", "change dns_domain in cluster.toml"},
	{"containerRuntimeEndpoint imageServiceEndpoint", "the node's images are in its own containerd", removeIt},
	{"enableServer port healthzPort healthzBindAddress", "the node and the control plane watch the kubelet there", removeIt},
}

var kubeletKindLine = regexp.MustCompile(`(?m)^(kind|[ \t{]*"kind")\s*:\s*["']?` + kubeletKind)

// RecognizePool reports whether a file is meant as a pool's kubelet config.
func RecognizePool(path string, text []byte) bool {
	return filepath.Base(filepath.Dir(absolute(path))) == poolsDir || kubeletKindLine.Match(text)
}

// readPools returns a pool that has mistakes too, so that its rows get no problem of their own.
func readPools(dir string) (pools map[string]string, notices problem.List, err error) {
	var problems problem.List
	names, notices, err := yamlfile.Find(dir)
	problems.Add(err)
	pools = map[string]string{}
	size := 0
	for _, file := range names {
		path := filepath.Join(dir, file)
		name, err := inventory.PoolName(strings.TrimSuffix(file, filepath.Ext(file)))
		if _, repeated := pools[name]; repeated {
			err = problem.New("another file has the pool "+name, "keep one of the two")
		}
		if err != nil {
			problems.Add(problem.At(path, 0, "", err))
			continue
		}
		text, err := textfile.Read(path, maxPoolSize)
		problems.Add(err)
		config, unknown, err := ParsePool(path, text)
		problems.Add(err)
		pools[name], notices = config, append(notices, unknown...)
		size += len(config)
	}
	if size > maxPoolsSize {
		problems.Add(problem.Problem{File: dir, Cause: fmt.Sprintf("the pools take %d KiB, and the limit is %s", size>>10, humanize.IBytes(maxPoolsSize)),
			Remedy: "keep in each only the keys that it changes"})
	}
	if len(pools) == 0 {
		pools = nil
	}
	return pools, notices, problems.Err()
}

// ParsePool turns a fragment of a KubeletConfiguration into YAML with its type, sorted keys
// and no comments. Whether most values are good is for the kubelet to say.
func ParsePool(path string, text []byte) (config string, notices problem.List, err error) {
	documents, err := yamlfile.Parse(path, text, maxPoolSize)
	if err != nil {
		return "", nil, err
	}
	documents = append(documents, yamlfile.Document{Value: map[string]any{}}) // An empty pool changes nothing.
	document := documents[0]
	fields, isMapping := document.Value.(map[string]any)
	if !isMapping || len(documents) > 2 {
		return "", nil, problem.Problem{File: path, Line: documents[len(documents)-2].Line,
			Cause: "this is not one " + kubeletKind, Remedy: "write one document of its keys, as in maxPods: 200"}
	}
	var problems problem.List
	for _, key := range slices.Sorted(maps.Keys(fields)) {
		if err := checkKubeletKey(key, fields[key]); err != nil {
			problems.Add(problem.At(path, document.LineOf(key), key, err))
		} else if !field.IsKubeletKey(key) {
			notices.Add(problem.Problem{File: path, Line: document.LineOf(key), Field: key,
				Cause: "imgbuild does not know this key", Remedy: "check its spelling, as a kubelet passes over keys that it does not know"})
		}
	}
	fields["apiVersion"], fields["kind"] = kubeletAPIVersion, kubeletKind
	normal, err := yaml.Marshal(fields)
	problems.Add(err)
	return string(normal), notices, problems.Err()
}

func checkKubeletKey(key string, value any) error {
	if want, isType := map[string]string{"apiVersion": kubeletAPIVersion, "kind": kubeletKind}[key]; isType && value != want {
		return problem.New("a pool is a "+kubeletKind, "write "+want+", or leave the key out")
	}
	if err := refusal(reservedKubeletKeys, key); err != nil {
		return err
	}
	return field.KubeletValue(key, value)
}
