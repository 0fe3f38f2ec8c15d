package cli

import (
	"cmp"
	"os"
	"slices"
	"time"

	"github.com/spf13/cobra"
	"github.com/spf13/pflag"

	"imgbuild/pkg/internal/netboot"
)

func newServeCommand() *cobra.Command {
	var options netboot.Options
	command := &cobra.Command{
		Use:   "serve --cluster DIR --interface IF --images DIR",
		Short: "Boot and install the inventory's machines from the network, or serve releases",
		Long: "Boot the inventory's machines from the network, and install each once. It answers beside the site's DHCP server,\n" +
			"on one interface. A machine that is not in the inventory is listed, and boots from its own disk.\n" +
			"With --releases alone it only serves a release repository over HTTP, and needs no root.",
		Example: "  imgbuild build --role=controlplane --format=pxe && imgbuild build --role=worker --format=pxe\n" +
			"  sudo imgbuild serve --cluster shop --interface eno1 --images out --install-to bus=nvme\n" +
			"  imgbuild serve --releases shop/releases",
		Args: cobra.NoArgs,
		RunE: func(command *cobra.Command, _ []string) error {
			if options.Releases != "" && options.Images == "" {
				return serveReleases(command, options)
			}
			options.Cluster = cmp.Or(options.Cluster, os.Getenv("IMGBUILD_CLUSTER"))
			switch limits := options.Limits; {
			case options.Cluster == "":
				return errNoClusterDir
			case options.Interface == "" || options.Images == "":
				return usageErrorf("name the interface to serve with --interface, and the folder of the PXE images with --images")
			case min(limits.Concurrency, limits.Wave, limits.MaxFailures, int(options.HTTPPort)) < 1 || limits.Timeout < time.Second:
				return usageErrorf("--concurrency, --wave, --max-failures and --http-port must be at least 1, and --timeout at least 1s")
			case options.LeaseRange == "" && (options.LeaseGateway != "" || options.LeaseDNS != nil):
				return usageErrorf("--dhcp-gateway and --dhcp-dns go into leases: add --dhcp-range, or leave them out")
			}
			return netboot.Run(command.Context(), options, command.ErrOrStderr())
		},
	}
	addClusterDirFlag(command, &options.Cluster)
	flags := command.Flags()
	flags.StringVar(&options.Interface, "interface", "", "the `NAME` of the one interface to serve")
	flags.StringVar(&options.Images, "images", "", "the `DIR` with a PXE image for each role")
	flags.StringVar(&options.Releases, "releases", "", "the `DIR` of a release repository, to serve at /releases")
	flags.Uint16Var(&options.HTTPPort, "http-port", 8069, "the `PORT` of HTTP for the machines")
	flags.StringVar(&options.Status, "status", "127.0.0.1:8070", "the `HOST:PORT` of the status page, which asks for no password")
	flags.IntVar(&options.Limits.Concurrency, "concurrency", 10, "how many workers install at one time")
	flags.IntVar(&options.Limits.Wave, "wave", 50, "how many workers start before all of those must be Ready or have failed")
	flags.IntVar(&options.Limits.MaxFailures, "max-failures", 3, "how many failed workers pause the rollout")
	flags.DurationVar(&options.Limits.Timeout, "timeout", 30*time.Minute, "how long a machine may take to boot, to install or to join")
	flags.BoolVar(&options.TrustLAN, "trust-lan", false, "give the secrets in a worker's Butane files to whoever shows its MAC, without approval")
	flags.StringVar(&options.LeaseRange, "dhcp-range", "", "hand out the addresses `FIRST-LAST`, where there is no other DHCP server")
	flags.StringVar(&options.LeaseGateway, "dhcp-gateway", "", "the `IP` of the router in those leases")
	flags.StringSliceVar(&options.LeaseDNS, "dhcp-dns", nil, "the `IP` of a name server in those leases (repeatable)")
	addSharedConfigFlags(command, &options.Site)
	_ = command.MarkFlagDirname("images")
	return command
}

func serveReleases(command *cobra.Command, options netboot.Options) (err error) {
	command.Flags().Visit(func(flag *pflag.Flag) {
		if !slices.Contains([]string{"releases", "interface", "http-port", "cluster"}, flag.Name) {
			err = usageErrorf("--%s is for booting machines: add --images, or leave it out", flag.Name)
		}
	})
	if options.HTTPPort == 0 {
		err = usageErrorf("--http-port must be at least 1")
	}
	if err != nil {
		return err
	}
	return netboot.RunReleases(command.Context(), options, command.ErrOrStderr())
}
