package cli

import (
	"fmt"
	"strings"
	"time"

	"github.com/spf13/cobra"
)

const rotateReleaseKeyRisk = "Nodes refuse every release that an earlier key has signed, for good. They keep the OS that they run."

func newReleaseRotateKeyCommand() *cobra.Command {
	flags := fleetFlags{needsDirectory: true}
	var consent consent
	var timeout time.Duration
	command := &cobra.Command{
		Use:     "rotate-key",
		Short:   "Replace the key that signs releases, also on running nodes",
		Long:    "Replace secrets/release.key, and revoke every key in release-keys.pem.\n" + rotateReleaseKeyRisk,
		Example: "  imgbuild release rotate-key --cluster shop",
		Args:    cobra.NoArgs,
		RunE: func(command *cobra.Command, _ []string) error {
			if err := checkTimeout(timeout); err != nil {
				return err
			}
			running, err := flags.open(command)
			if err != nil {
				return err
			}
			rotation, err := running.Access().RotateReleaseKey(command.Context(), timeout, func() error { return consent.get(command, rotateReleaseKeyRisk) })
			if err != nil {
				return err
			}
			if flags.asJSON {
				return printJSON(command, rotation)
			}
			_, err = fmt.Fprintf(command.OutOrStdout(), "The release key is now %s. Revoked: %s.\n", rotation.ID, strings.Join(rotation.Revoked, ", "))
			printNotes(command, append(rotation.Notes,
				"Back up secrets/ again, and commit release-keys.pem and revoked-release-keys.pem.",
				"A release that nodes have yet to take needs 'imgbuild release create' again."))
			return err
		},
	}
	flags.add(command)
	consent.add(command)
	command.Flags().DurationVar(&timeout, "timeout", 10*time.Minute, "how long to wait for the nodes")
	return command
}
