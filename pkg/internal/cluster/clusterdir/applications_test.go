package clusterdir

import (
	"bytes"
	"encoding/pem"
	"errors"
	"fmt"
	"io"
	"log"
	"net/http"
	"net/http/httptest"
	"os"
	"path/filepath"
	"regexp"
	"strings"
	"testing"

	"github.com/google/go-containerregistry/pkg/authn"
	"github.com/google/go-containerregistry/pkg/name"
	"github.com/google/go-containerregistry/pkg/registry"
	"github.com/google/go-containerregistry/pkg/v1/empty"
	"github.com/google/go-containerregistry/pkg/v1/mutate"
	"github.com/google/go-containerregistry/pkg/v1/remote"
	"github.com/google/go-containerregistry/pkg/v1/static"
	"github.com/google/go-containerregistry/pkg/v1/types"
	"helm.sh/helm/v4/pkg/chart/v2/loader"
	chartutil "helm.sh/helm/v4/pkg/chart/v2/util"

	"imgbuild/internal/api/clusterspec"
	"imgbuild/internal/sys/fileio"
	"imgbuild/internal/testutil/testneed"
	"imgbuild/internal/text/problem"
	"imgbuild/pkg/nodeconfig"
)

// site is a new directory.
type site struct {
	t   *testing.T
	dir string
	// base is cluster.toml as Init wrote it.
	base string
}

func newSite(t *testing.T) site {
	t.Setenv("XDG_CACHE_HOME", t.TempDir())
	dir := filepath.Join(t.TempDir(), "shop")
	settings, err := NewSettings(dir, nodeconfig.Cluster{Endpoint: "192.0.2.10"})
	testneed.Must(t, err)
	_, err = Init(dir, settings)
	testneed.Must(t, err)
	return site{t, dir, fileio.Text(dir, "cluster.toml") + "\n"}
}

func (s site) put(name, text string) {
	_, err := fileio.Keep(filepath.Join(s.dir, name), []byte(text), 0o644)
	testneed.Must(s.t, err)
}

func (s site) check(settings string) (clusterspec.Spec, string, error) {
	s.put("cluster.toml", s.base+settings)
	spec, notices, err := Check(s.dir)
	if len(notices) == 0 {
		return spec, "", err
	}
	return spec, notices.Error(), err
}

// refuses needs an error with a line and a remedy, and without the password.
func (s site) refuses(settings, phrase string) {
	s.t.Helper()
	_, _, err := s.check(settings)
	said := fmt.Sprint(err)
	if !strings.Contains(said, phrase) || !regexp.MustCompile(`\.\w+:\d+`).MatchString(said) || problem.Of(err).Remedy == "" || strings.Contains(said, "hunter2") {
		s.t.Errorf("%s\ngives %s, want %q with a line and a remedy", settings, said, phrase)
	}
	if fileio.Exists(s.dir, "charts.lock") {
		s.t.Errorf("%s\nhas pinned a chart", settings)
	}
}

func namesIn(spec clusterspec.Spec) string {
	var names []string
	for name := range spec.Objects() {
		names = append(names, name.String())
	}
	return strings.Join(names, ", ")
}

func TestServiceAddresses(t *testing.T) {
	s := newSite(t)
	const key = "[services]\naddresses = "
	spec, _, err := s.check(key + `["192.0.2.50", " 192.0.2.60 - 192.0.2.69", "192.0.2.80/29"]`)
	if got := fmt.Sprint(spec.ServiceAddresses); err != nil || got != "[192.0.2.50 192.0.2.60-192.0.2.69 192.0.2.80-192.0.2.87]" {
		t.Errorf("got %s: %v", got, err)
	}
	s.put("inventory.csv", "name,role,address\nbox,worker,192.0.2.21/24\n")
	for list, phrase := range map[string]string{
		`["192.0.2.50/24"]`: "without the network's size", `["192.0.2.50-60"]`: "not an address", `["192.0.2.60-192.0.2.50"]`: "before its start",
		`["192.0.2.0/28"]`: "the cluster's endpoint", `["10.244.3.1"]`: "inside the cluster", `["fd00::1"]`: "cannot have", `["127.0.0.1"]`: "cannot have",
		`["192.0.2.50-192.0.2.59", "192.0.2.55"]`: "overlaps", `["192.0.2.20-192.0.2.29"]`: "in the row of box",
		`["192.0.2.255"]`: "not among the hosts of 192.0.2.0/24", `["172.16.9.9"]`: "not among the hosts",
	} {
		s.refuses(key+list, phrase)
	}
}

func TestRegistries(t *testing.T) {
	s := newSite(t)
	const table = "[[registries]]\nname = 'Registry.example.com:5000'\n"
	s.put("secrets/login.txt", "\ufeffshop:hunter2:x\r\n")
	spec, _, err := s.check(table + "mirrors = ['a.example.com/', 'http://b:80/v2/hub/', 'https://c/hub']\nca_file = 'ca.crt'\ncredentials = 'secrets/login.txt'")
	testneed.Must(t, err)
	r := spec.Registries[0]
	if got := fmt.Sprintln(r.Name, r.Mirrors, r.User, r.Password, r.CA != ""); got != "registry.example.com:5000 [https://a.example.com http://b:80/v2/hub https://c/v2/hub] shop hunter2:x true\n" {
		t.Errorf("got %s", got)
	}
	s.put("secrets/bare.txt", "hunter2")
	for settings, phrase := range map[string]string{
		table: "nothing is set", table + "credentials = 'shop:hunter2'": "not a file in secrets/", table + "credentials = 'secrets/bare.txt'": "USER:PASSWORD",
		table + "credentials = 'secrets/none'": "none", table + "mirrors = ['https://u:hunter2@m']": "holds credentials", table + "mirrors = ['ftp://m']": "not a mirror",
		table + "ca_file = '../ca.crt'": "inside the cluster directory", "[[registries]]\nname = 'https://r/team'": "HOST or HOST:PORT",
		"[[registries]]\nname = '*'\ncredentials = 'secrets/login.txt'": "every registry", table + "ca_file = 'ca.crt'\n" + table + "ca_file = 'ca.crt'": "the registry",
	} {
		s.refuses(settings, phrase)
	}
}

func TestTheExampleCompilesAndNamesItsImages(t *testing.T) {
	s := newSite(t)
	example := filepath.Join(testneed.Checkout(t), "examples/shop")
	testneed.Must(t, os.CopyFS(s.dir, os.DirFS(example)))
	settings := fileio.Text(example, "settings.toml")
	spec, notices, err := s.check(settings)
	if names := namesIn(spec); err != nil || notices != "" || !strings.Contains(names, "ClusterRole ingress, ClusterRoleBinding ingress, Deployment ingress/ingress, Service ingress/ingress, Namespace ingress") {
		t.Fatalf("it has %s, and the notices %s: %v", names, notices, err)
	}
	cluster, err := Open(s.dir)
	testneed.Must(t, err)
	if images, err := cluster.ImagesToShip(); fmt.Sprint(images) != "[busybox:1.37 traefik:v3.5]" {
		t.Errorf("it ships %v: %v", images, err)
	}
	_, notices, err = s.check("[addons]\nvolumes = false")
	for _, want := range []string{`shop.yaml:\d+: the Deployment "web" needs a registry for busybox:1.37`, `"orders" claims a volume with no class`, `Ingress "web" has no controller`} {
		if !regexp.MustCompile(want).MatchString(notices) {
			t.Errorf("%q is not in %s (%v)", want, notices, err)
		}
	}
}

func (s site) putChart(template string) {
	s.put("charts/app/Chart.yaml", "apiVersion: v2\nname: app\nversion: 1.2.3\n")
	s.put("charts/app/values.yaml", "word: default\n")
	s.put("charts/app/templates/NOTES.txt", "Hello")
	s.put("charts/app/templates/test.yaml", "apiVersion: v1\nkind: Pod\nmetadata:\n  name: t{{ randAlpha 9 }}\n  annotations: {helm.sh/hook: test}\n")
	s.put("charts/app/templates/a.yaml", "apiVersion: v1\nkind: ConfigMap\nmetadata:\n  name: "+template+"\n")
}

func TestChartsInTheDirectory(t *testing.T) {
	s := newSite(t)
	const table = "[[charts]]\nname = 'app'\nsource = 'charts/app'\n"
	s.putChart(`{{ .Values.word }}-{{ .Capabilities.APIVersions.Has "apps/v1/Deployment" }}-{{ .Capabilities.APIVersions.Has "extensions/v1beta1" }}`)
	s.put("one.yaml", "word: one")
	s.put("secrets/two.yaml", "\ufeffword: hunter2\r\n")
	spec, _, err := s.check(table + "namespace = 'shop'\nvalues = ['one.yaml', 'secrets/two.yaml']")
	if got := namesIn(spec); got != "ConfigMap shop/hunter2-true-false, Namespace shop" {
		t.Errorf("got %s: %v", got, err)
	}
	s.putChart("overridden\n  name: a\n---\n# Nothing.\n---apiVersion: v1\nkind: Secret\nmetadata: {name: b}")
	if spec, _, err = s.check(table); namesIn(spec) != "ConfigMap default/a, Secret default/b" {
		t.Errorf("YAML that only Helm takes gives %s: %v", namesIn(spec), err)
	}
	s.put("charts/app/crds/a.yaml", "{apiVersion: apiextensions.k8s.io/v1, kind: CustomResourceDefinition, metadata: {name: a},"+
		" spec: {versions: [{schema: {openAPIV3Schema: {properties: {containers: {type: array}}}}}]}}")
	if spec, _, err = s.check(table); !strings.HasPrefix(namesIn(spec), "CustomResourceDefinition a,") {
		t.Errorf("a definition gives %s: %v", namesIn(spec), err)
	}
	s.refuses("[[charts]]\nname = 'app'\nsource = 'http://example.com/app.tgz'", "plain HTTP")
	s.put("bad.yaml", "a: 1\nword: [")
	s.refuses(table+"values = ['bad.yaml']", "bad.yaml:")
	s.refuses(table+"values = ['none.yaml']", "none.yaml")
	s.refuses(table+"version = '2.0.0'", `has the version "1.2.3"`)
	s.refuses("[[charts]]\nname = 'app'\nsource = 'manifests'", "not a Helm chart")
	s.refuses("[[charts]]\nname = 'app'\nsource = 'https://u:hunter2@example.com'", "holds credentials")
	s.refuses("[[charts]]\nname = 'app'\nsource = 'https://example.com'\nversion = '^1'", "not one version")
	for template, phrase := range map[string]string{
		"a{{ randAlpha 9 }}": "random content", "{{ fail .Values.word }}": "a.yaml:4", "{{ nonsense }}": "a.yaml:4", "[": "what app/templates/a.yaml renders to",
		"a\n---\nkind: Pod": "in object 2 of app/templates/a.yaml", "*{{ .Values.word }}": "app/templates/a.yaml fails with the values from secrets/",
		`{{ required "give a size" .Values.size }}`: "give a size", "a\ndata: {p: { {{ .Values.word }} }}": "has a JSON object in data, which takes the type string",
		"a\ndta: {}": `unknown field "dta"`, "a\nbinaryData: {p: {{ .Values.word }}}": "not base64", "a\n  namespace: My_Shop": "cannot be the name of a namespace",
		"a\n---\n{apiVersion: v1, kind: Pod, metadata: {name: a}, spec: {containers: [{name: c, image: {{ .Values.image }}}]}}": "no image",
	} {
		s.putChart(template)
		s.refuses(table+"values = ['secrets/two.yaml']", phrase)
	}
}

func TestARemoteChartIsPinned(t *testing.T) {
	s, served := newSite(t), t.TempDir()
	publish := func(name string) {
		s.putChart(name)
		loaded, err := loader.Load(filepath.Join(s.dir, "charts/app"))
		testneed.Must(t, err)
		_, err = chartutil.Save(loaded, served)
		testneed.Must(t, errors.Join(err, os.WriteFile(served+"/index.yaml", []byte("entries:\n  app:\n    - {version: 1.2.3, urls: [app-1.2.3.tgz]}"), 0o644)))
	}
	publish("first")
	server := httptest.NewServer(http.FileServer(http.Dir(served)))
	defer server.Close()
	table := "[[charts]]\nname = 'app'\nsource = '" + server.URL + "'\n"
	s.refuses(table+"version = '1.2.4'", "no version 1.2.4")
	s.refuses(table+"version = '1.2.3'\nchart = 'ap'", `perhaps "app"`)
	s.refuses(table+"version = '1.2.3'\nvalues = ['none.yaml']", "none.yaml")
	for range 2 {
		if spec, _, err := s.check(table + "version = '1.2.3'"); namesIn(spec) != "ConfigMap default/first" || !fileio.Exists(s.dir, "charts.lock") {
			t.Fatalf("got %s: %v", namesIn(spec), err)
		}
		publish("second")
	}
	newSite(t) // This empties the cache.
	if _, _, err := s.check(table + "version = '1.2.3'"); !strings.Contains(fmt.Sprint(err), "has changed since") {
		t.Errorf("a chart that has changed gives %v", err)
	}
}

func TestAChartInARegistry(t *testing.T) {
	s := newSite(t)
	s.putChart("a")
	loaded, err := loader.Load(filepath.Join(s.dir, "charts/app"))
	testneed.Must(t, err)
	path, err := chartutil.Save(loaded, t.TempDir())
	testneed.Must(t, err)
	archive, err := os.ReadFile(path)
	testneed.Must(t, err)
	artifact, err := mutate.AppendLayers(mutate.MediaType(empty.Image, types.OCIManifestSchema1), static.NewLayer(archive, "application/vnd.cncf.helm.chart.content.v1.tar+gzip"))
	testneed.Must(t, err)

	store := registry.New(registry.Logger(log.New(io.Discard, "", 0)))
	server := httptest.NewTLSServer(http.HandlerFunc(func(w http.ResponseWriter, request *http.Request) {
		if _, password, _ := request.BasicAuth(); password != "hunter2" {
			w.Header().Set("WWW-Authenticate", `Basic realm="test"`)
			w.WriteHeader(http.StatusUnauthorized)
			return
		}
		store.ServeHTTP(w, request)
	}))
	defer server.Close()
	host := server.Listener.Addr().String()
	tag, err := name.NewTag(host + "/charts/app:1.2.3")
	testneed.Must(t, err)
	testneed.Must(t, remote.Write(tag, artifact, remote.WithTransport(server.Client().Transport), remote.WithAuth(&authn.Basic{Username: "shop", Password: "hunter2"})))
	s.put("registry.pem", string(pem.EncodeToMemory(&pem.Block{Type: "CERTIFICATE", Bytes: server.Certificate().Raw})))
	s.put("secrets/login.txt", "shop:hunter2")

	settings := fmt.Sprintf("[[charts]]\nname = 'app'\nsource = 'oci://%s/charts/app'\nversion = '1.2.3'\n[[registries]]\nname = '%[1]s'\nca_file = 'registry.pem'\n", host)
	if _, _, err := s.check(settings); !strings.Contains(fmt.Sprint(err), "give credentials under [[registries]]") {
		t.Errorf("without the password it gives %v", err)
	}
	if spec, _, err := s.check(settings + "credentials = 'secrets/login.txt'"); namesIn(spec) != "ConfigMap default/a" || !fileio.Exists(s.dir, "charts.lock") {
		t.Errorf("got %s: %v", namesIn(spec), err)
	}
}

func TestKustomizations(t *testing.T) {
	s := newSite(t)
	s.put("manifests/base/kustomization.yaml", "resources: [a.yaml]")
	s.put("manifests/base/a.yaml", "{apiVersion: v1, kind: ConfigMap, metadata: {name: a}}")
	s.put("manifests/site/kustomization.yaml", "\ufeffnamespace: shop\r\nresources:\r\n  - ../base\r\nconfigMapGenerator:\r\n  - {name: b, envs: [b.env], options: {disableNameSuffixHash: true}}\r\n")
	s.put("manifests/site/b.env", "A=1")
	s.put("manifests/flux/kustomization.yaml", "{apiVersion: kustomize.toolkit.fluxcd.io/v1, kind: Kustomization, metadata: {name: flux}}")
	if spec, notices, err := s.check(""); namesIn(spec) != "Kustomization flux, ConfigMap shop/a, ConfigMap shop/b" || notices != "" {
		t.Errorf("got %s, and the notices %s: %v", namesIn(spec), notices, err)
	}
	s.put("manifests/base/kustomization.yaml", "resources:\n  - https://example.com/a.yaml")
	s.refuses("", "base/kustomization.yaml:2")
	s.put("manifests/base/latin.env", "PASS=hunter2\xe9")
	for text, phrase := range map[string]string{
		"resources:\n  - none.yaml": "base/kustomization.yaml:2: its input", "\nresorces: [a.yaml]": "kustomization.yaml:2: a kustomization has no key resorces",
		"secretGenerator: [{name: a, literals: [hunter2]}]": "its literal source", "secretGenerator: [{name: a, envs: [latin.env]}]": "its env source",
		"secretGenerator: [{name: a, envs: [../../ca.crt]}]": "outside its folder",
	} {
		s.put("manifests/base/kustomization.yaml", text)
		s.refuses("", phrase)
	}
	s.put("manifests/base/kustomization.yaml", "resources: [a.yaml]\nnamespace: a, b")
	if _, _, err := s.check(""); !strings.Contains(fmt.Sprint(err), "check namespace") {
		t.Errorf("a name with a comma gives %v", err)
	}
}

func TestATrialHasItsOwnAddresses(t *testing.T) {
	s, dir := newSite(t), filepath.Join(t.TempDir(), "lab")
	s.put("manifests/a.yaml", "{apiVersion: v1, kind: Service, metadata: {name: a}, spec: {loadBalancerIP: 192.0.2.50}}")
	_, _, err := s.check("load_balancer = true\n[services]\naddresses = ['192.0.2.50']")
	settings, settingsErr := NewSettings(dir, nodeconfig.Cluster{Endpoint: "192.168.200.10"})
	_, initErr := Init(dir, settings)
	testneed.Must(t, errors.Join(err, settingsErr, initErr, TrySite(dir, s.dir)))
	spec, _, err := Check(dir)
	testneed.Must(t, err)
	got := fmt.Sprintln(spec.Cluster.Endpoint, spec.LoadBalancer, spec.ServiceAddresses, bytes.Contains(spec.Manifests[0].Objects[0], []byte(`"192.168.200.249"`)))
	if got != "192.168.200.10:6443 false [192.168.200.200-192.168.200.249] true\n" {
		t.Errorf("got %s", got)
	}
}
