package clusterdir

import (
	"crypto/rand"
	"crypto/x509"
	"net/netip"
	"os"
	"path/filepath"
	"reflect"
	"regexp"
	"strings"
	"testing"
	"time"

	"imgbuild/internal/api/clusterspec"
	"imgbuild/internal/text/problem"
	"imgbuild/pkg/internal/cluster/inventory"
	"imgbuild/pkg/nodeconfig"
)

func compile(dir string) (clusterspec.Spec, error) {
	c, err := Open(dir)
	if err != nil {
		return clusterspec.Spec{}, err
	}
	return c.Spec()
}

func TestTheTemplatesExamplesAreValid(t *testing.T) {
	c := newCluster(t)
	plain, err := c.Spec()
	must(t, err)
	want := clusterspec.Spec{Version: clusterspec.Version, Cluster: c.NodeConfig(), FleetKeys: plain.FleetKeys, PodSecurity: "baseline", AuditLog: true}
	if len(plain.FleetKeys) != 1 || !reflect.DeepEqual(plain, want) {
		t.Errorf("a new directory gives %+v", plain)
	}

	files, key := snapshot(t, c.dir), newSSHKey(t)
	writeFiles(t, c.dir, map[string]string{
		settingsFile:            regexp.MustCompile(`(?m)^#(\S)`).ReplaceAllString(files[settingsFile], "$1"),
		"private-ca.pem":        "Our root\n" + files[publicCAFile] + files[publicCAFile],
		"../shared/charts.toml": "", "ops.pub": key, "secrets/s3.txt": "key:secret",
		"secrets/registry.txt": "user:password", "shop-values.yaml": "", "charts/shop/Chart.yaml": "{apiVersion: v2, name: shop, version: 1.0.0}",
	})
	got, err := compile(c.dir)
	must(t, err)
	want.LoadBalancer, want.Schedulable, want.InventoryOnly, want.Network.MTU = true, true, true, 1400
	want.CABundle, want.SANs = files[publicCAFile], []string{"api.example.com", "203.0.113.7"}
	address := netip.MustParseAddr
	want.ServiceAddresses = []clusterspec.AddressRange{{First: address("192.0.2.50"), Last: address("192.0.2.50")}, {First: address("192.0.2.60"), Last: address("192.0.2.69")}}
	want.Hosts = clusterspec.Hosts{
		All:   clusterspec.Host{SSHKeys: []string{key}, DNS: []string{"192.0.2.53"}, NTP: []string{"ntp.example.com"}, Sysctl: map[string]string{"vm.max_map_count": "262144"}},
		Pools: map[string]clusterspec.Host{"worker": {NTP: []string{"192.0.2.123"}}},
	}
	want.Backups = clusterspec.Backups{Folder: "/mnt/backups", S3: clusterspec.S3{URL: "https://s3.example.com/bucket", AccessKey: "key", SecretKey: "secret"}}.WithDefaults()
	want.Registries = []clusterspec.Registry{
		{Name: "registry.example.com", Mirrors: []string{"https://mirror.example.com"}, CA: want.CABundle, User: "user", Password: "password"},
	}
	want.APIServer = clusterspec.Component{Args: map[string]string{"event-ttl": "2h"},
		Mounts: []clusterspec.Mount{{HostPath: "/var/log/kubernetes", MountPath: "/var/log/kubernetes", Writable: true}}}
	want.ControllerManager = clusterspec.Component{Args: map[string]string{"terminated-pod-gc-threshold": "1000"},
		Mounts: []clusterspec.Mount{{HostPath: "/etc/kubernetes/recycler", MountPath: "/etc/kubernetes/recycler"}}}
	if !reflect.DeepEqual(got, want) {
		t.Errorf("got  %+v\nwant %+v", got, want)
	}
}

func TestADirectoryWithSixKeysAndNoFleetKeyStillWorks(t *testing.T) {
	dir := newCluster(t).dir
	for _, name := range []string{fleetKeysFile, inventory.CSVName, manifestsDir, filepath.Join(secretsDir, fleetKeyFile)} {
		must(t, os.RemoveAll(filepath.Join(dir, name)))
	}
	writeFiles(t, dir, map[string]string{settingsFile: snapshot(t, "testdata")["six-keys.toml"]})
	spec, _, err := Check(dir)
	must(t, err)
	if !reflect.DeepEqual(spec, clusterspec.Spec{Version: clusterspec.Version, Cluster: nodeconfig.Cluster{Name: "lab", Endpoint: "192.0.2.10:6443",
		PodSubnet: "10.244.0.0/16", ServiceSubnet: "10.96.0.0/12", DNSDomain: "cluster.local"}}) {
		t.Errorf("got %+v", spec)
	}
	c, err := Open(dir)
	must(t, err)
	made, err := c.NewFleetKey()
	must(t, err)
	if key, err := c.FleetKey(); err != nil || !made.Equal(key.Public()) {
		t.Errorf("the new key is not in use: %v", err)
	}
}

func TestInitKeepsAnInventoryAndManifests(t *testing.T) {
	dir := t.TempDir()
	writeFiles(t, dir, map[string]string{
		inventory.TOMLName: "[[machine]]\nname = 'a'", "manifests/a.yaml": "{apiVersion: v1, kind: Namespace, metadata: {name: a}}",
	})
	c, err := initAt(dir)
	must(t, err)
	if spec, err := c.Spec(); err != nil || len(spec.Inventory) != 1 || len(spec.Manifests) != 1 {
		t.Errorf("%+v, %v", spec, err)
	}
}

func TestMistakesComeAtOnceAndKeepNoAdminOut(t *testing.T) {
	dir := newCluster(t).dir
	settings := "ca_bundle = 'absent.pem'\n" + strings.Replace(goodSettings, "6443", "10446", 1)
	writeFiles(t, dir, map[string]string{
		settingsFile: settings, inventory.CSVName: "name,mac,pool\na,52,gpu\nb,,big\n", "pools/gpu.yaml": "\nmaxPod: 1", "manifests/a.yaml": "a: b",
	})
	c, err := Open(dir)
	must(t, err)
	_, err = c.AdminKubeconfig()
	must(t, err)
	places := []string{"6 problems", "cluster.toml:1: ca_bundle", "cluster.toml:4: endpoint",
		"inventory.csv:2: mac", "inventory.csv:3: pool", "gpu.yaml:2: maxPod", "a.yaml:1: "}
	_, err = c.Spec()
	wantError(t, err, places...)

	writeFiles(t, dir, map[string]string{settingsFile: settings + "colour = 1", revocationsFile: "<<<<"})
	_, _, err = Check(dir)
	wantError(t, err, append(places[1:], "8 problems", "cluster.toml:8: colour", "revocations.json: ")...)
}

func TestManifestsMayExceedOneSecret(t *testing.T) {
	c := newCluster(t)
	var noise strings.Builder
	for noise.Len() < 1500<<10 {
		noise.WriteString(rand.Text())
	}
	writeFiles(t, c.dir, map[string]string{"manifests/a.yaml": "apiVersion: v1\nkind: A\nmetadata: {name: a}\ndata: " + noise.String()})
	spec, err := c.Spec()
	must(t, err)
	if _, pieces, err := spec.Split(); len(pieces) != 2 {
		t.Errorf("it has %d pieces: %v", len(pieces), err)
	}
}

func TestABundleHoldsOnlyCAsOfTheDirectory(t *testing.T) {
	c := newCluster(t)
	files := snapshot(t, c.dir)
	ca := files[publicCAFile]
	leaf, err := issue(&x509.Certificate{}, nil, time.Now())
	must(t, err)
	writeFiles(t, c.dir, map[string]string{
		"../outside.pem": ca, "der.crt": string(c.ca.Raw), "key.pem": ca + files["secrets/ca.key"], "leaf.pem": string(encodeCert(leaf.cert)),
		"cut.pem": ca[:200] + "\n" + ca, "none.pem": "", "large.pem": strings.Repeat(ca, maxBundleSize/len(ca)+1),
	})
	must(t, os.Symlink("../outside.pem", filepath.Join(c.dir, "link.pem")))
	read := func(name string) (clusterspec.Spec, error) {
		return CheckSettings(filepath.Join(c.dir, settingsFile), []byte(goodSettings+"ca_bundle = '"+name+"'"))
	}
	for name, want := range map[string]string{
		"../outside.pem": "inside the cluster directory", "link.pem": "inside the cluster directory", "key.pem": "PRIVATE KEY",
		"leaf.pem": "is not a CA's", "cut.pem": "cut.pem:1: this block is not a whole", "none.pem": "no certificate", "large.pem": "limit of 256 KiB",
	} {
		_, err := read(name)
		wantError(t, err, want)
	}
	if spec, err := read("der.crt"); err != nil || spec.CABundle != ca {
		t.Errorf("DER gives %q, %v", spec.CABundle, err)
	}
}

func TestPoolsAreNormalised(t *testing.T) {
	const want = "apiVersion: kubelet.config.k8s.io/v1beta1\nfailSwapOn: false\nkind: KubeletConfiguration\nmaxPods: 200\n"
	dir := t.TempDir()
	writeFiles(t, dir, map[string]string{
		"a.yaml": want, "B.yml": "# big\r\nmaxPods: 200\r\nfailSwapOn: no\r\n", "c.json": `{"maxPods": 200, "failSwapOn": false}`,
		"empty.yaml": "", "new.yaml": "somethingNew: 1",
	})
	pools, notices, err := readPools(dir)
	must(t, err)
	if pools["a"] != want || pools["b"] != want || pools["c"] != want || len(pools) != 5 || len(notices) != 1 || notices[0].Field != "somethingNew" {
		t.Errorf("%q, notices %v", pools, notices)
	}
}

func TestBadPoolsAreRefused(t *testing.T) {
	large := map[string]string{}
	for _, name := range "abcdefghi" {
		large[string(name)+".yaml"] = "resolvConf: " + strings.Repeat("a", 60<<10)
	}
	for want, files := range map[string]map[string]string{
		"a.yaml:2: authentication: this cannot be set": {"a.yaml": "maxPods: 1\nauthentication: {anonymous: {enabled: true}}"},
		"StaticPodPath: this cannot be set":            {"a.yaml": "StaticPodPath: /tmp"},
		"rotateCertificates: this cannot be set":       {"a.yaml": "<<: {rotateCertificates: false}"},
		"did you mean maxPods?":                        {"a.yaml": "max-pods: 1"},
		"kind: a pool is a":                            {"a.yaml": "kind: [Pod]"},
		"a.yaml:3: this is not one":                    {"a.yaml": "maxPods: 1\n---\nmaxPods: 2"},
		"a.yaml:1: this is not one":                    {"a.yaml": "maxPods = 1"},
		"another file has the pool a":                  {"a.yaml": "", "a.yml": ""},
		"not a valid name for a pool":                  {"a/b.yaml": ""},
		"limit of 64 KiB":                              {"a.yaml": strings.Repeat("#", maxPoolSize+1)},
		"the limit is 512 KiB":                         large,
	} {
		dir := t.TempDir()
		writeFiles(t, dir, files)
		_, _, err := readPools(dir)
		var problems problem.List
		problems.Add(err)
		if len(problems) != 1 || !strings.Contains(err.Error(), want) {
			t.Errorf("got %v, want %q", err, want)
		}
	}
}
