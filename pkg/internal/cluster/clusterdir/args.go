package clusterdir

import (
	"fmt"
	"maps"
	"path"
	"regexp"
	"slices"
	"strings"
	"unicode"

	"imgbuild/internal/text/problem"
	"imgbuild/pkg/internal/input/tomlfile"
)

const apiServerArgs = "api_server.args"

// reserved is a group of flags or keys that imgbuild relies on. A name may end in *.
type reserved struct {
	names       string
	why, remedy string
}

// refusal explains why name cannot be set, or returns nil.
func refusal(groups []reserved, name string) error {
	for _, group := range groups {
		for pattern := range strings.FieldsSeq(group.names) {
			if matches, _ := path.Match(strings.ToLower(pattern), strings.ToLower(name)); matches {
				return problem.New("this cannot be set, since "+group.why, group.remedy)
			}
		}
	}
	return nil
}

const (
	removeIt = "remove it"
	ownKeys  = "the control plane uses the keys of the cluster directory"
)

var reservedArgs = map[string][]reserved{
	apiServerArgs: {
		{"advertise-address bind-address", "each control plane has an address of its own", "give the address in the inventory"},
		{"secure-port", "the port is that of the endpoint", "change endpoint"},
		{"etcd-*", "imgbuild runs etcd", removeIt},
		{"service-cluster-ip-range", "the nodes must agree on the range", "change service_subnet"},
		{"tls-cert-file tls-private-key-file", "nodes trust only the cluster's CA",
			"add names with api_server.sans, or a further certificate with tls-sni-cert-key"},
		{"client-ca-file kubelet-client-certificate kubelet-client-key proxy-client-* requestheader-client-ca-file requestheader-allowed-names " +
			"service-account-key-file service-account-signing-*", ownKeys, removeIt},
		{"enable-bootstrap-token-auth anonymous-auth", "joining and health checks depend on it", removeIt},
		{"authorization-config", "imgbuild writes that file, to deny revoked credentials", `use authorization-mode = "Node,RBAC,Webhook"`},
	},
	"controller_manager.args": {
		{"cluster-cidr allocate-node-cidrs", "the nodes must agree on the range", "change pod_subnet"},
		{"service-cluster-ip-range", "the nodes must agree on the range", "change service_subnet"},
		{"controllers", "it could switch Kubernetes' own approver of certificates on again", removeIt},
		{"client-ca-file root-ca-file requestheader-client-ca-file service-account-private-key-file cluster-signing-*-file " +
			"kubeconfig authentication-kubeconfig authorization-kubeconfig master", ownKeys, removeIt},
		{"leader-elect secure-port use-service-account-credentials", "the control planes depend on it", removeIt},
	},
}

var flagName = regexp.MustCompile(`^[a-z][a-z0-9-]*$`)

// flagOf follows Kubernetes, which reads an underscore in a flag as a hyphen.
func flagOf(key string) string { return strings.ReplaceAll(strings.TrimLeft(key, "-"), "_", "-") }

func checkArg(table, key string, v *tomlfile.Value) error {
	flag := flagOf(key)
	switch {
	case !flagName.MatchString(flag):
		return problem.New("this is not the name of a flag", `write it as in audit-log-maxage = "30"`)
	case !v.IsScalar():
		return problem.New("a flag has one value, not "+v.Describe(), `write it as on the command line, as in "a,b"; sans and mounts go above the args`)
	case strings.ContainsFunc(v.Text, unicode.IsControl):
		return problem.New("the value has a line break or another control character", "write it on one line")
	}
	if err := refusal(reservedArgs[table], flag); err != nil || table != apiServerArgs {
		return err
	}
	has := func(item string) bool { return slices.Contains(listOf(v.Text), item) }
	switch {
	case flag == "authorization-mode" && (!has("Node") || !has("RBAC") || has("AlwaysAllow")):
		return problem.New("nodes and tokens are held to their rights by Node and RBAC", `keep both, as in "Node,RBAC,Webhook", and leave out AlwaysAllow`)
	case flag == "disable-admission-plugins" && has(nodeRestriction):
		return problem.New("without "+nodeRestriction+" a node could give itself any label", "take it off the list")
	case flag == enablePlugins && has("AlwaysPullImages"):
		return problem.New("with AlwaysPullImages no node could start the add-ons, whose images ship in the OS", "take it off the list")
	}
	return nil
}

const (
	enablePlugins   = "enable-admission-plugins"
	nodeRestriction = "NodeRestriction"
)

func listOf(value string) []string {
	return strings.FieldsFunc(value, func(r rune) bool { return r == ',' || r == ' ' || r == '"' })
}

// normalArgs keeps NodeRestriction among the user's admission plugins, which replace kubeadm's.
func normalArgs(d *tomlfile.Decoder, given *map[string]string) map[string]string {
	if len(*given) == 0 {
		return nil
	}
	args := map[string]string{}
	for _, key := range slices.Sorted(maps.Keys(*given)) {
		if _, repeated := args[flagOf(key)]; repeated {
			d.Fail(given, fmt.Sprintf("%s is given twice", flagOf(key)), "keep one of the two")
		}
		args[flagOf(key)] = (*given)[key]
	}
	if value, set := args[enablePlugins]; set {
		others := slices.DeleteFunc(listOf(value), func(plugin string) bool { return plugin == nodeRestriction })
		args[enablePlugins] = strings.Join(append([]string{nodeRestriction}, others...), ",")
	}
	return args
}
