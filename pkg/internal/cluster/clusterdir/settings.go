package clusterdir

import (
	"fmt"
	"regexp"

	"imgbuild/internal/api/clusterspec"
	"imgbuild/internal/text/problem"
	"imgbuild/pkg/internal/input/tomlfile"
	"imgbuild/pkg/nodeconfig"
)

// formatVersion is the version of cluster.toml, and of the directory's layout.
const formatVersion = 1

// The keys that every cluster.toml has.
const (
	keyVersion       = "version"
	keyName          = "name"
	keyEndpoint      = "endpoint"
	keyPodSubnet     = "pod_subnet"
	keyServiceSubnet = "service_subnet"
	keyDNSDomain     = "dns_domain"
)

var settingsLimits = tomlfile.Limits{Values: 5000, Keys: 5000}

// settingsDocument is cluster.toml as it is written.
type settingsDocument struct {
	Version           int                    `toml:"version"`
	Name              string                 `toml:"name"`
	Endpoint          string                 `toml:"endpoint"`
	PodSubnet         string                 `toml:"pod_subnet"`
	ServiceSubnet     string                 `toml:"service_subnet"`
	DNSDomain         string                 `toml:"dns_domain"`
	LoadBalancer      bool                   `toml:"load_balancer"`
	Schedulable       bool                   `toml:"schedulable"`
	PodSecurity       string                 `toml:"pod_security"`
	AuditLog          bool                   `toml:"audit_log"`
	CABundle          string                 `toml:"ca_bundle"`
	APIServer         apiServerTable         `toml:"api_server"`
	ControllerManager controllerManagerTable `toml:"controller_manager"`
	Network           networkTable           `toml:"network"`
	Enrolment         enrolmentTable         `toml:"enrolment"`
	ShipImages        bool                   `toml:"ship_images"`
	AddOns            addOnsTable            `toml:"addons"`
	Services          servicesTable          `toml:"services"`
	Registries        []registryTable        `toml:"registries"`
	Charts            []chartTable           `toml:"charts"`
	Shared            string                 `toml:"shared"`

	Nodes   hostTable             `toml:"nodes"`
	Pools   map[string]*hostTable `toml:"pools"`
	Backups backupsTable          `toml:"backups"`
}

type networkTable struct {
	Plugin    string `toml:"plugin"`
	MTU       int    `toml:"mtu"`
	KubeProxy *bool  `toml:"kube_proxy"`
}

type enrolmentTable struct {
	InventoryOnly bool `toml:"inventory_only"`
}

// settings is cluster.toml, checked.
type settings struct {
	// spec lacks what comes from other files.
	spec clusterspec.Spec

	path string
	// These name files, which only Compile reads.
	caBundle                    fileName
	registries                  []registrySettings
	charts                      []chartSettings
	hosts                       map[string]hostSettings
	s3Credentials               fileName
	shared                      fileName
	shipImages                  bool
	endpointLine, addressesLine int
	// isTrial says that these are a site's, in a directory that tries it out.
	isTrial bool
	// lateProblems do not keep a directory from opening.
	lateProblems error
}

var endOfTopKeys = regexp.MustCompile(`(?m)^[ \t]*\[|"""|'''`)

var settingsKey = regexp.MustCompile(`(?m)^[ \t]*["']?(endpoint|pod_subnet|service_subnet|dns_domain)["']?[ \t]*=`)

// RecognizeSettings reports whether TOML text is meant as a cluster.toml. Only the keys
// above the first table or long string tell, since a blueprint can hold any file.
func RecognizeSettings(text []byte) bool {
	if end := endOfTopKeys.FindIndex(text); end != nil {
		text = text[:end[0]]
	}
	return settingsKey.Match(text)
}

// parseSettings reports all mistakes at once, and returns what it understood along with them.
func parseSettings(path string, text []byte) (settings, error) {
	tree, err := tomlfile.Parse(path, text, settingsLimits)
	if err == nil {
		err = tomlfile.CheckVersion(path, tree, formatVersion)
	}
	if err != nil {
		return settings{}, err
	}
	d := &tomlfile.Decoder{File: path, Pair: checkPair, Unknown: explainUnknownKey}
	var file settingsDocument
	d.Decode(tree, &file)

	spec := clusterspec.Spec{
		Version:           clusterspec.Version,
		Cluster:           file.cluster(d),
		LoadBalancer:      file.LoadBalancer,
		Schedulable:       file.Schedulable,
		SANs:              checkSANs(d, &file.APIServer.SANs),
		APIServer:         component(d, &file.APIServer.Args, file.APIServer.Mounts),
		ControllerManager: component(d, &file.ControllerManager.Args, file.ControllerManager.Mounts),
		InventoryOnly:     file.Enrolment.InventoryOnly,
		AuditLog:          file.AuditLog,
	}
	if d.Optional(&file.PodSecurity, parsePodSecurity) {
		spec.PodSecurity = file.PodSecurity
	}
	spec.Network = file.Network.check(d, spec.Cluster)
	spec.AddOns = file.AddOns.check()
	spec.ServiceAddresses = file.Services.check(d, spec)
	registries, charts := checkRegistries(d, file.Registries), checkCharts(d, file.Charts)
	hosts := checkHosts(d, &file.Nodes, file.Pools)
	var s3Credentials fileName
	spec.Backups, s3Credentials = file.Backups.check(d)
	var lateProblems problem.List
	for _, err := range []error{checkAudit(spec), checkAdmission(spec), checkFlagFiles("api_server", spec.APIServer)} {
		if err != nil {
			lateProblems.Add(problem.At(path, d.Places[&file.APIServer.Args].Line, apiServerArgs, err))
		}
	}
	if err := checkFlagFiles("controller_manager", spec.ControllerManager); err != nil {
		lateProblems.Add(problem.At(path, d.Places[&file.ControllerManager.Args].Line, "controller_manager.args", err))
	}
	return settings{
		spec: spec, path: path, caBundle: fileNameAt(d, &file.CABundle), lateProblems: lateProblems.Err(),
		registries: registries, charts: charts, shipImages: file.ShipImages, hosts: hosts, s3Credentials: s3Credentials, shared: fileNameAt(d, &file.Shared),
		endpointLine: d.Places[&file.Endpoint].Line, addressesLine: d.Places[&file.Services.Addresses].Line,
	}, d.Problems.Err()
}

func (f *settingsDocument) cluster(d *tomlfile.Decoder) nodeconfig.Cluster {
	places := map[string]tomlfile.Place{}
	for i, pointer := range []any{&f.Version, &f.Name, &f.Endpoint, &f.PodSubnet, &f.ServiceSubnet, &f.DNSDomain} {
		key := []string{keyVersion, keyName, keyEndpoint, keyPodSubnet, keyServiceSubnet, keyDNSDomain}[i]
		place, written := d.Places[pointer]
		if !written {
			d.Report(tomlfile.Place{Field: key}, problem.New("the key is missing", "add it above the first [table], or restore the file from git"))
			place.Broken = true
		}
		places[key] = place
	}
	given := nodeconfig.Cluster{Name: f.Name, Endpoint: f.Endpoint, PodSubnet: f.PodSubnet, ServiceSubnet: f.ServiceSubnet, DNSDomain: f.DNSDomain}
	return checkSettings(given, func(key string, err error) { d.Report(places[key], err) })
}

// The least that IPv4 and IPv6 need, and the most that a veth pair takes.
const (
	minMTU4 = 576
	minMTU6 = 1280
	maxMTU  = 65535
)

func (n *networkTable) check(d *tomlfile.Decoder, cluster nodeconfig.Cluster) clusterspec.Network {
	network := clusterspec.Network{NoPlugin: n.Plugin == "none", NoKubeProxy: n.KubeProxy != nil && !*n.KubeProxy, MTU: n.MTU}
	if n.Plugin != "" && n.Plugin != "bridge" && !network.NoPlugin {
		d.Fail(&n.Plugin, fmt.Sprintf("%.80q is not built in", n.Plugin), `write "bridge", or write "none" and put your own plugin into manifests/`)
	}
	least := minMTU4
	if isIPv6(cluster.PodSubnet) {
		least = minMTU6
	}
	switch {
	case n.MTU == 0:
	case n.MTU < least || n.MTU > maxMTU:
		d.Fail(&n.MTU, fmt.Sprintf("pods cannot have an MTU of %d", n.MTU),
			fmt.Sprintf("give one from %d to %d, or none to follow each node's uplink", least, maxMTU))
	case network.NoPlugin:
		d.Fail(&n.MTU, `with plugin = "none", the MTU is your plugin's to set`, "remove it")
	}
	return network
}
