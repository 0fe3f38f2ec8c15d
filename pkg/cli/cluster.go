package cli

import (
	"fmt"
	"regexp"
	"strings"

	"github.com/spf13/cobra"

	"imgbuild/pkg/internal/cluster/clusterdir"
	"imgbuild/pkg/nodeconfig"
)

func newClusterCommand() *cobra.Command {
	return newGroup("cluster", "Make a cluster's directory, and run the cluster",
		newClusterInitCommand(), newClusterKubeconfigCommand(), newClusterTokenCommand(), newClusterApplyCommand(),
		newClusterStatusCommand(), newClusterRotateKeyCommand(), newClusterRevokeKeyCommand(), newClusterRotateAdminCommand(),
		newClusterFoundCommand(), newClusterRemoveMemberCommand(), newClusterSnapshotCommand(), newClusterBackupsCommand(), newClusterRestoreCommand(),
		newClusterRotateCACommand(), newClusterRevokeUserCommand())
}

var plainWord = regexp.MustCompile(`^[\w./+-]+$`)

// shellWord makes text one word of a command that the user will paste.
func shellWord(text string) string {
	if plainWord.MatchString(text) {
		return text
	}
	return "'" + strings.ReplaceAll(text, "'", `'\''`) + "'"
}

type clusterInitResult struct {
	Directory string `json:"directory"`
	nodeconfig.Cluster
	clusterdir.Options
	CAPins []string `json:"caPins"`
}

func newClusterInitCommand() *cobra.Command {
	var given nodeconfig.Cluster
	var options clusterdir.Options
	var nodes int
	var asJSON bool
	command := &cobra.Command{
		Use:     "init DIR --endpoint HOST[:PORT]",
		Short:   "Make a cluster directory: settings, an inventory, manifests and keys",
		Long:    "Make a cluster directory: settings, an inventory, manifests and keys.\nIt needs no network and overwrites nothing.",
		Example: "  imgbuild cluster init lab --endpoint 192.168.1.10",
		Args:    cobra.ExactArgs(1),
		RunE: func(command *cobra.Command, args []string) error {
			dir := args[0]
			if dir == "" {
				return usageErrorf("DIR is empty: name a directory for the cluster")
			}
			if given.Endpoint == "" {
				return usageErrorf("--endpoint is missing: give a free address on the nodes' LAN, as in --endpoint 192.168.1.10")
			}
			settings, err := clusterdir.NewSettingsFor(dir, given, nodes)
			if err != nil {
				return usageError{err}
			}
			sharedIsNew := options.Shared != "" && !clusterdir.IsShared(options.Shared)
			made, err := clusterdir.InitWith(dir, settings, options)
			if err != nil {
				return err
			}
			if asJSON {
				return printJSON(command, clusterInitResult{dir, settings, options, made.Join().CAPins})
			}
			_, err = fmt.Fprintf(command.OutOrStdout(), "Created the cluster %q in the folder %s\n  endpoint  %s\n  CA pin    %s\n",
				settings.Name, dir, settings.Endpoint, made.Join().CAPins[0])
			if sharedIsNew {
				fmt.Fprintf(command.ErrOrStderr(), "Created the shared folder %s. Back up its secrets/ too, which has the release key of all its sites.\n", options.Shared)
			} else if options.Shared != "" {
				fmt.Fprintf(command.ErrOrStderr(), "It has the manifests, charts and release key of %s.\n", options.Shared)
			}
			fmt.Fprintf(command.ErrOrStderr(), "Back up %[1]s/secrets: it is the only copy of the keys, and git ignores it.\n"+
				"To have three or five control planes, list them in %[1]s/inventory.csv first.\n"+
				"Next: imgbuild build --role=controlplane --format=raw --cluster %[2]s\n", dir, shellWord(dir))
			return err
		},
	}
	flags := command.Flags()
	flags.StringVar(&given.Endpoint, "endpoint", "", "the API server's `HOST[:PORT]`; the control planes hold an IP address themselves")
	flags.StringVar(&given.Name, "name", "", "the cluster's `NAME` (default: that of DIR)")
	flags.StringVar(&given.PodSubnet, "pod-subnet", "", "the `CIDR` for pods (default 10.244.0.0/16)")
	flags.IntVar(&nodes, "nodes", 0, "choose a pod subnet that holds `N` nodes (the default one holds 256)")
	flags.StringVar(&given.ServiceSubnet, "service-subnet", "", "the `CIDR` for Services (default 10.96.0.0/12)")
	flags.StringVar(&given.DNSDomain, "dns-domain", "", "the `DOMAIN` of Services (default cluster.local)")
	flags.BoolVar(&options.Schedulable, "schedulable", false, "let ordinary pods run on control planes")
	flags.BoolVar(&options.LoadBalancer, "load-balancer", false, "the endpoint's IP address is your own load balancer's")
	flags.StringVar(&options.Shared, "shared", "", "take manifests, charts and the release key from the folder `DIR`, which is made if need be")
	flags.BoolVar(&asJSON, "json", false, "print the result as JSON")
	return command
}

func addClusterDirFlag(command *cobra.Command, dir *string) {
	command.Flags().StringVar(dir, "cluster", "", "the cluster's `DIR` (default $IMGBUILD_CLUSTER)")
	_ = command.MarkFlagDirname("cluster")
}
