package cli

import (
	"fmt"
	"io"
	"maps"
	"regexp"
	"slices"
	"strings"
	"text/tabwriter"
	"time"

	"github.com/spf13/cobra"

	"imgbuild/internal/api/release"
	"imgbuild/pkg/internal/image/diff"
	"imgbuild/pkg/internal/image/personalize"
	"imgbuild/pkg/nodeconfig"
)

// fieldTable prints names and values, and leaves out the empty ones.
type fieldTable struct{ *tabwriter.Writer }

func (t fieldTable) add(name string, values ...string) {
	for _, value := range values {
		if value != "" {
			fmt.Fprintf(t, "%s\t%s\n", name, value)
			name = ""
		}
	}
}

func (r inspection) print(out io.Writer, showPackages bool) error {
	table := fieldTable{tabwriter.NewWriter(out, 0, 0, 2, ' ', 0)}
	table.add("format", r.Format)
	if r.Image == nil {
		table.add("origin", "not built by imgbuild")
	} else {
		r.addImage(table, showPackages)
	}
	table.add("config", r.Config)
	if r.Node != nil {
		addNodeFields(table, *r.Node)
	}
	addClusterFields(table, r.ClusterData)
	switch {
	case r.Config == "erased":
		table.add("secrets", "yes: the disk has booted, so it holds the node's keys")
	case r.HoldsSecrets:
		table.add("secrets", "yes, or files that may hold some: keep the image private")
	default:
		table.add("secrets", "no")
	}
	return table.Flush()
}

func (r inspection) addImage(table fieldTable, showPackages bool) {
	table.add("role", string(r.Role))
	table.add("release", strings.TrimSpace(r.Name+" "+r.Release))
	table.add("distro", strings.TrimSpace(r.Distro+" "+r.Arch))
	table.add("created", r.Created.UTC().Format(time.RFC3339))
	table.add("commit", r.Commit)
	table.add("kubernetes", r.Kubernetes)
	table.add("sealed", either(r.SealingKey == "", "no", "with the sealing key "+r.SealingKey))
	packages := []string{fmt.Sprint(len(r.Packages))}
	if showPackages {
		for _, p := range r.Packages {
			packages = append(packages, p.Name+" "+p.Version)
		}
	}
	table.add("packages", packages...)
	var drivers []string
	for names := range slices.Chunk(r.DriversWithoutFirmware, 8) {
		drivers = append(drivers, strings.Join(names, " "))
	}
	table.add("no firmware for", drivers...)
	var containers []string
	for _, container := range r.Containers {
		containers = append(containers, container.Name)
	}
	table.add("containers", containers...)
}

func addNodeFields(table fieldTable, node nodeconfig.Config) {
	var labels, taints []string
	for _, key := range slices.Sorted(maps.Keys(node.Labels)) {
		labels = append(labels, key+"="+node.Labels[key])
	}
	for _, taint := range node.Taints {
		taints = append(taints, strings.TrimSuffix(taint.Key+"="+taint.Value, "=")+":"+taint.Effect)
	}
	table.add("name", node.Name)
	table.add("labels", labels...)
	table.add("taints", taints...)
	table.add("address", node.Network.Address)
	table.add("gateway", node.Network.Gateway)
	table.add("dns", node.Network.DNS...)
	table.add("wi-fi", node.Network.WiFiSSID)
	table.add("interface", node.Network.Interface)
	table.add("bond", strings.TrimSpace(strings.Join(node.Network.Bond, " ")+" "+node.Network.BondMode))
	if node.Network.VLAN != 0 {
		table.add("vlan", fmt.Sprint(node.Network.VLAN))
	}
	table.add("installs to", node.Install.To)
	if node.Install.Wipe {
		table.add("wipes", "yes, whatever that disk holds")
	}
	table.add("node cidr", node.Network.NodeCIDR)
	endpoint := node.Join.Endpoint
	if node.Cluster != nil {
		table.add("cluster", node.Cluster.Name)
		endpoint = node.Cluster.Endpoint
	}
	table.add("endpoint", endpoint)
	table.add("ca pins", node.Join.CAPins...)
	table.add("join url", node.Join.URL)
	table.add("proxy", node.Proxy.URL)
	var keys []string
	for _, key := range node.ReleaseKeys {
		keys = append(keys, release.KeyID(key))
	}
	table.add("release keys", keys...)
}

func addClusterFields(table fieldTable, data personalize.ClusterData) {
	if data.FleetKeyID != "" {
		table.add("fleet key", "embedded, with the ID "+data.FleetKeyID)
	}
	if seed := data.Seed; seed != nil {
		table.add("cluster seed", fmt.Sprintf("embedded, %d bytes", seed.Size),
			fmt.Sprintf("machines: %d, control planes: %d, manifests: %d, pools: %d", seed.Machines, seed.ControlPlanes, seed.Manifests, seed.Pools))
	}
}

// difference is what inspect --diff tells. It holds no secret.
type difference struct {
	From    string        `json:"from"`
	To      string        `json:"to"`
	Same    bool          `json:"same"`
	Changes []diff.Change `json:"changes"`
}

var (
	changeSigns = map[string]string{diff.Added: "+", diff.Removed: "-", diff.Changed: "~"}
	longDigest  = regexp.MustCompile(`\b([0-9a-f]{12})[0-9a-f]{52}\b`)
)

func printDifference(command *cobra.Command, from, to string, asJSON bool) error {
	changes, err := diff.Compare(from, to)
	if err != nil {
		return err
	}
	if asJSON {
		return printJSON(command, difference{From: from, To: to, Same: len(changes) == 0, Changes: changes})
	}
	table := tabwriter.NewWriter(command.OutOrStdout(), 0, 0, 2, ' ', 0)
	if len(changes) == 0 {
		fmt.Fprintf(table, "%s and %s hold the same system and config\n", from, to)
	}
	for i, change := range changes {
		if i == 0 || changes[i-1].Part != change.Part {
			fmt.Fprintln(table, change.Part)
		}
		cells := printable(change.Name, longDigest.ReplaceAllString(change.Values(), "$1"))
		fmt.Fprintln(table, " ", changeSigns[change.Kind], strings.TrimSuffix(strings.Join(cells, "\t"), "\t"))
	}
	return table.Flush()
}
