package clusterdir

import (
	"encoding/json"
	"fmt"
	"maps"
	"regexp"
	"slices"
	"strings"

	"github.com/pelletier/go-toml/v2/unstable"

	"imgbuild/internal/api/clusterspec"
	"imgbuild/internal/osimage/netconf"
	"imgbuild/internal/text/problem"
	"imgbuild/internal/text/textfile"
	"imgbuild/pkg/internal/cluster/inventory"
	"imgbuild/pkg/internal/input/field"
	"imgbuild/pkg/internal/input/tomlfile"
	"imgbuild/pkg/nodeconfig"
)

// maxHostsSize leaves room for the pools and the CA bundle in the ConfigMap that nodes read.
const maxHostsSize = 128 << 10

// hostTable is [nodes], or one [pools.NAME].
type hostTable struct {
	SSHKeys []string          `toml:"ssh_keys"`
	DNS     []string          `toml:"dns"`
	NTP     []string          `toml:"ntp"`
	Sysctl  map[string]string `toml:"sysctl"`
}

// hostSettings lacks the keys, which are in files.
type hostSettings struct {
	host     clusterspec.Host
	keyFiles []fileName
	line     int
}

// checkHosts returns the settings by pool, and those of all nodes under "".
func checkHosts(d *tomlfile.Decoder, all *hostTable, pools map[string]*hostTable) map[string]hostSettings {
	hosts := map[string]hostSettings{"": all.check(d)}
	for _, written := range slices.Sorted(maps.Keys(pools)) {
		name, err := inventory.PoolName(written)
		if _, repeated := hosts[name]; repeated && err == nil {
			err = problem.New("another table has the pool "+name, "keep one of the two")
		}
		if d.Report(d.Places[pools[written]], err); err == nil {
			hosts[name] = pools[written].check(d)
		}
	}
	return hosts
}

func (t *hostTable) check(d *tomlfile.Decoder) hostSettings {
	s := hostSettings{line: d.Places[t].Line}
	for i := range t.SSHKeys {
		switch text := strings.TrimSpace(t.SSHKeys[i]); {
		case strings.Contains(text, "PRIVATE KEY"):
			d.Fail(&t.SSHKeys[i], "this is a private key", "name a file with the public one")
		case strings.Contains(text, " AAAA"):
			keys, err := field.SSHKeys(text)
			d.Report(d.Places[&t.SSHKeys[i]], err)
			s.host.SSHKeys = append(s.host.SSHKeys, keys...)
		case text == "" || strings.HasPrefix(text, "~"):
			d.Fail(&t.SSHKeys[i], "this is neither a public key nor a file in the cluster directory", "paste the key, or copy its .pub file there and name that")
		default:
			s.keyFiles = append(s.keyFiles, fileNameAt(d, &t.SSHKeys[i]))
		}
	}
	const maxServers = 16
	for _, list := range []*[]string{&t.DNS, &t.NTP} {
		if len(*list) > maxServers {
			d.Fail(list, fmt.Sprintf("the list is past the limit of %d", maxServers), "give fewer")
		}
	}
	d.Each(t.DNS, nameServer)
	d.Each(t.NTP, field.TimeServer)
	s.host.DNS, s.host.NTP = t.DNS, t.NTP
	for key, value := range t.Sysctl {
		if s.host.Sysctl == nil {
			s.host.Sysctl = map[string]string{}
		}
		s.host.Sysctl[key] = strings.Join(strings.Fields(value), " ")
	}
	return s
}

func nameServer(text string) (string, error) {
	address, err := netconf.IP(text)
	if address == "127.0.0.53" || address == "127.0.0.54" {
		return "", problem.New(address+" is the node's own resolver, which would ask itself", "give the servers that it is to ask")
	}
	return address, err
}

var sysctlKey = regexp.MustCompile(`^[a-z0-9_]+(\.[\w-]+(/[\w-]+)*)+$`)

// neededSysctls have the values that the pod network needs, and those that the kubelet sets again at each start.
var neededSysctls = map[string]string{
	"net.ipv4.ip_forward": "1", "net.ipv4.conf.all.forwarding": "1", "net.bridge.bridge-nf-call-iptables": "1",
	"vm.overcommit_memory": "1", "vm.panic_on_oom": "0", "kernel.panic": "10", "kernel.panic_on_oops": "1",
	"kernel.keys.root_maxkeys": "1000000", "kernel.keys.root_maxbytes": "25000000",
}

// checkPair is the tomlfile.Decoder's Pair for cluster.toml.
func checkPair(table, key string, v *tomlfile.Value) error {
	switch needed := neededSysctls[key]; {
	case !strings.HasSuffix(table, ".sysctl"):
		return checkArg(table, key, v)
	case !sysctlKey.MatchString(key):
		return problem.New("this is not the name of a sysctl", "write it with dots, as in vm.max_map_count = 262144; other keys go above this table")
	case !v.IsScalar() || v.Kind == unstable.Bool || strings.TrimSpace(v.Text) == "" || strings.ContainsAny(v.Text, "\r\n\x00"):
		return problem.New("a sysctl takes a number, or one line of text", `write it as in 1, or "32768 60999"`)
	case v.Kind == unstable.Integer && strings.Contains(v.Text, "_"):
		return problem.New("the kernel takes no _ in a number", "write only its digits")
	case needed != "" && v.Text != needed:
		return problem.New("Kubernetes needs this to be "+needed, removeIt)
	}
	return nil
}

// explainUnknownKey knows the kubelet's keys, which are easily put under [pools.NAME].
func explainUnknownKey(key string, _ *tomlfile.Value, usual error) error {
	if parts := strings.Split(key, "."); len(parts) == 3 && parts[0] == "pools" && field.IsKubeletKey(parts[2]) {
		return problem.Errorf("this is a key of the kubelet's").WithRemedy("move it to pools/%s.yaml", parts[1])
	}
	return usual
}

// outlineHosts returns the settings without the keys that are in files.
func (s settings) outlineHosts() (hosts clusterspec.Hosts) {
	for pool, own := range s.hosts {
		switch {
		case pool == "":
			hosts.All = own.host
		case hosts.Pools == nil:
			hosts.Pools = map[string]clusterspec.Host{pool: own.host}
		default:
			hosts.Pools[pool] = own.host
		}
	}
	return hosts
}

func (s settings) readHosts() (clusterspec.Hosts, error) {
	var problems problem.List
	s.hosts = maps.Clone(s.hosts)
	for _, pool := range slices.Sorted(maps.Keys(s.hosts)) {
		own := s.hosts[pool]
		for _, file := range own.keyFiles {
			keys, err := readSSHKeys(file)
			problems.Add(err)
			own.host.SSHKeys = slices.Concat(own.host.SSHKeys, keys)
		}
		s.hosts[pool] = own
	}
	hosts := s.outlineHosts()
	if text, _ := json.Marshal(hosts); len(text) > maxHostsSize { // Strings cannot fail.
		problems.Add(problem.Problem{File: s.path, Field: "nodes", Cause: fmt.Sprintf("the node settings are past the limit of %d KiB", maxHostsSize>>10),
			Remedy: "list fewer SSH keys"})
	}
	return hosts, problems.Err()
}

func readSSHKeys(file fileName) ([]string, error) {
	path, err := file.path()
	if err != nil {
		return nil, err
	}
	text, err := textfile.Read(path, maxHostsSize)
	if err != nil {
		return nil, file.problem(err)
	}
	keys, err := field.SSHKeys(string(text))
	if err != nil {
		return nil, problem.At(path, 0, "", err)
	}
	return keys, nil
}

// unusedPools has a notice for each [pools.NAME] that no machine is in.
func (s settings) unusedPools(rows clusterspec.Inventory) (notices problem.List) {
	used := []string{string(nodeconfig.Worker), string(nodeconfig.ControlPlane)}
	for _, row := range rows {
		used = append(used, row.Pool)
	}
	for _, pool := range slices.Sorted(maps.Keys(s.hosts)) {
		if pool == "" || slices.Contains(used, pool) {
			continue
		}
		remedy := "put it into the column pool of the inventory"
		if nearest, found := problem.Nearest(pool, used); found {
			remedy = "did you mean " + nearest + "?"
		}
		notices.Add(problem.Problem{File: s.path, Line: s.hosts[pool].line, Field: "pools." + pool, Cause: "no machine is in this pool", Remedy: remedy})
	}
	return notices
}
