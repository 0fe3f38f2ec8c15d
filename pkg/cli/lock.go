package cli

import (
	"fmt"
	"os"

	"github.com/spf13/cobra"

	"imgbuild/pkg/internal/build"
	"imgbuild/pkg/internal/progress"
	"imgbuild/pkg/nodeconfig"
)

func newLockCommand() *cobra.Command {
	var source build.Source
	var role string
	var options build.LockOptions
	var asJSON bool
	command := &cobra.Command{
		Use:   "lock [--update [NAME...]]",
		Short: "Pin and download all that a build needs, without building",
		Long: "Lock pins the versions and digests of packages, Kubernetes programs, containers and tools,\n" +
			"and brings them into the cache. With both, a build of either role needs no network,\nexcept that osbuild downloads the RPMs of an RPM base.",
		Example: "  imgbuild lock --update                  # newer packages and containers, and the same minor version of Kubernetes\n" +
			"  imgbuild lock --update openssl          # one package\n" +
			"  imgbuild lock --update kubernetes=1.36  # another Kubernetes, and the same packages",
		Args: func(command *cobra.Command, names []string) error {
			if !options.Update {
				return cobra.NoArgs(command, names)
			}
			return nil
		},
		RunE: func(command *cobra.Command, names []string) (err error) {
			options.Names = names
			if source.Role, err = parseRole(role); err != nil {
				return err
			}
			path, pinned, err := build.Lock(command.Context(), source, options, progress.New(command.ErrOrStderr()))
			if err != nil {
				return err
			}
			if asJSON {
				return printJSON(command, pinned)
			}
			fmt.Fprintln(command.OutOrStdout(), path)
			return nil
		},
	}
	addSourceFlags(command, &source, &role, nodeconfig.Worker)
	command.Flags().StringVar(&source.Cluster, "cluster", os.Getenv("IMGBUILD_CLUSTER"), "the cluster's `DIR`, for the images that it ships (or set IMGBUILD_CLUSTER)")
	_ = command.MarkFlagDirname("cluster")
	command.Flags().BoolVar(&options.Update, "update", false,
		"take the newest packages and containers; with names (of packages, containers or 'kubernetes[=VERSION]'), only of those")
	command.Flags().BoolVar(&options.AllowDowngrade, "allow-downgrade", false, "accept packages that are older than those taken before")
	command.Flags().BoolVar(&options.Offline, "offline", false, "pin what the last build without a lock took, and look for no updates")
	command.MarkFlagsMutuallyExclusive("update", "offline")
	command.Flags().BoolVar(&asJSON, "json", false, "print the lock")
	return command
}
