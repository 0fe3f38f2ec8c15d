package cli

import (
	"fmt"

	"github.com/spf13/cobra"

	"imgbuild/pkg/internal/build"
	"imgbuild/pkg/internal/progress"
	"imgbuild/pkg/nodeconfig"
)

func newLockCommand() *cobra.Command {
	var source build.Source
	var role string
	var update, asJSON bool
	command := &cobra.Command{
		Use:   "lock",
		Short: "Pin and download all that a build needs, without building",
		Long: "Lock pins the versions and digests of packages, Kubernetes programs, containers and tools,\n" +
			"and brings them into the cache. With both, a build of either role needs no network,\nexcept that osbuild downloads the RPMs of an RPM base.",
		Args: cobra.NoArgs,
		RunE: func(command *cobra.Command, _ []string) (err error) {
			if source.Role, err = parseRole(role); err != nil {
				return err
			}
			path, pinned, err := build.Lock(command.Context(), source, update, progress.New(command.ErrOrStderr()))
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
	command.Flags().BoolVar(&update, "update", false, "take the newest packages and containers, and replace the lock")
	command.Flags().BoolVar(&asJSON, "json", false, "print the lock")
	return command
}
