package cli

import (
	"fmt"
	"io"
	"maps"
	"slices"
	"strings"
	"text/tabwriter"
	"time"

	"github.com/spf13/cobra"

	"imgbuild/pkg/internal/embedarea"
	"imgbuild/pkg/internal/ignition"
	"imgbuild/pkg/internal/setting"
	"imgbuild/pkg/internal/site"
	"imgbuild/pkg/nodeconfig"
)

// inspection is what inspect tells of an image. It holds no secret.
type inspection struct {
	Format string `json:"format"`
	Commit string `json:"commit,omitempty"`
	// Image is absent for a CoreOS ISO.
	*nodeconfig.Image
	Packages []embedarea.Package `json:"packages,omitempty"`
	// Config is "embedded", "none" or "erased".
	Config       string             `json:"config"`
	HoldsSecrets bool               `json:"holdsSecrets"`
	Node         *nodeconfig.Config `json:"node,omitempty"`
}

func newInspectCommand() *cobra.Command {
	var showIgnition, showPackages, asJSON bool
	command := &cobra.Command{
		Use:   "inspect IMAGE",
		Short: "Show what an image holds, without its secrets",
		Long:  "Show what an image holds, without its secrets.\nIMAGE is an ISO, a raw or qcow2 disk, a device that holds one, or an ostree output folder.",
		Args:  cobra.ExactArgs(1),
		RunE: func(command *cobra.Command, args []string) error {
			info, embedded, err := embedarea.Read(args[0])
			if err != nil {
				return err
			}
			if showIgnition {
				return printMaskedIgnition(command, args[0], embedded)
			}
			report, err := inspectImage(info, embedded)
			if err != nil {
				return fmt.Errorf("%s: %w", args[0], err)
			}
			if asJSON {
				return printJSON(command, report)
			}
			return report.print(command.OutOrStdout(), showPackages)
		},
	}
	command.Flags().BoolVar(&showIgnition, "ignition", false, "print the embedded Ignition config instead, with secrets masked")
	command.Flags().BoolVar(&showPackages, "packages", false, "list every package")
	command.Flags().BoolVar(&asJSON, "json", false, "print JSON")
	return command
}

func printMaskedIgnition(command *cobra.Command, image string, embedded []byte) error {
	if len(embedded) == 0 {
		return fmt.Errorf("%s holds no Ignition config: 'imgbuild personalize' embeds one", image)
	}
	masked, err := ignition.Masked(embedded)
	if err != nil {
		return fmt.Errorf("%s: %w", image, err)
	}
	return printJSON(command, masked)
}

func inspectImage(info embedarea.Info, embedded []byte) (inspection, error) {
	report := inspection{Format: info.Format, Commit: info.Commit, Packages: info.Packages, Config: "none"}
	if !info.Foreign() {
		report.Image = &info.Image
	}
	if info.Erased {
		report.Config, report.HoldsSecrets = "erased", true
	}
	if len(embedded) == 0 {
		return report, nil
	}
	report.Config = "embedded"
	node, found, err := site.NodeConfig(embedded)
	if err != nil {
		return inspection{}, err
	}
	if found {
		if node.Join.URL != "" {
			node.Join.URL = setting.MaskJoinURL(node.Join.URL)
		}
		report.Node = &node
	}
	report.HoldsSecrets, err = holdsSecrets(info, embedded)
	return report, err
}

// holdsSecrets makes the same judgement that gave the image its file mode.
func holdsSecrets(info embedarea.Info, embedded []byte) (bool, error) {
	if info.Foreign() {
		return ignition.MayHoldSecret(embedded)
	}
	noFlags, err := site.Load(site.Options{})
	if err != nil {
		return false, err
	}
	result, err := noFlags.Render(site.Target{Role: info.Image.Role, Embedded: embedded})
	return result.Secret, err
}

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
	packages := []string{fmt.Sprint(len(r.Packages))}
	if showPackages {
		for _, p := range r.Packages {
			packages = append(packages, p.Name+" "+p.Version)
		}
	}
	table.add("packages", packages...)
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
	endpoint := node.Join.Endpoint
	if node.Cluster != nil {
		table.add("cluster", node.Cluster.Name)
		endpoint = node.Cluster.Endpoint
	}
	table.add("endpoint", endpoint)
	table.add("ca pins", node.Join.CAPins...)
	table.add("join url", node.Join.URL)
}
