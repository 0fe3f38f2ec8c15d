package cli

import (
	"fmt"
	"strings"

	"github.com/spf13/cobra"

	"imgbuild/pkg/internal/cluster/admin"
)

func newClusterRotateKeyCommand() *cobra.Command {
	flags := fleetFlags{needsSecrets: true}
	var revokeOld bool
	command := &cobra.Command{
		Use:     "rotate-key",
		Short:   "Make a new fleet key for worker images",
		Long:    "Make a new fleet key for worker images, in the directory and in the cluster.\nImages with an earlier key still join, until that key is revoked.",
		Example: "  imgbuild cluster rotate-key --cluster lab --revoke-old",
		Args:    cobra.NoArgs,
		RunE: func(command *cobra.Command, _ []string) error {
			running, err := flags.open(command)
			if err != nil {
				return err
			}
			rotation, err := running.Access().RotateKey(command.Context(), revokeOld)
			if err != nil {
				return err
			}
			if flags.asJSON {
				return printJSON(command, rotation)
			}
			out := command.OutOrStdout()
			fmt.Fprintf(out, "Worker images get fleet key %s from now on.\n", admin.Short(rotation.ID))
			for _, id := range rotation.Revoked {
				fmt.Fprintf(out, "Revoked fleet key %s. The machines that it has admitted stay.\n", admin.Short(id))
			}
			for _, id := range rotation.StillGood {
				fmt.Fprintf(out, "Fleet key %s still admits machines, until 'imgbuild cluster revoke-key %[1]s'.\n", admin.Short(id))
			}
			printNotes(command, []string{"Back up secrets/ again, and commit the rest of the directory."})
			return nil
		},
	}
	flags.add(command)
	command.Flags().BoolVar(&revokeOld, "revoke-old", false, "revoke all earlier keys")
	return command
}

func newClusterRevokeKeyCommand() *cobra.Command {
	var flags fleetFlags
	command := &cobra.Command{
		Use:     "revoke-key ID",
		Short:   "Stop a fleet key from admitting machines",
		Long:    "Stop a fleet key from admitting machines, for good. Those that it has admitted stay.\n'imgbuild cluster status' lists the keys.",
		Example: "  imgbuild cluster revoke-key --cluster lab 3f9a1c07",
		Args:    cobra.ExactArgs(1),
		RunE: func(command *cobra.Command, args []string) error {
			running, err := flags.open(command)
			if err != nil {
				return err
			}
			outcome, err := running.Access().RevokeKey(command.Context(), args[0])
			if err != nil {
				return err
			}
			id := admin.Short(outcome.Name)
			return flags.printOutcome(command, outcome, "Revoked fleet key "+id+".", "Fleet key "+id+" is revoked already.")
		},
	}
	flags.add(command)
	return command
}

func newClusterRotateAdminCommand() *cobra.Command {
	flags := fleetFlags{needsSecrets: true}
	command := &cobra.Command{
		Use:   "rotate-admin",
		Short: "Replace the admin credential, and revoke the old one",
		Long: "Replace secrets/admin.kubeconfig, and revoke the old one. Every copy of it stops working, also after a restore.\n" +
			"Open watches and exec sessions of all users are closed once.",
		Example: "  imgbuild cluster rotate-admin --cluster lab",
		Args:    cobra.NoArgs,
		RunE: func(command *cobra.Command, _ []string) error {
			running, err := flags.open(command)
			if err != nil {
				return err
			}
			rotation, err := running.Access().RotateAdmin(command.Context())
			if err != nil {
				return err
			}
			if flags.asJSON {
				return printJSON(command, rotation)
			}
			_, err = fmt.Fprintf(command.OutOrStdout(), "The directory has a new admin credential. The old one is denied by %s.\n",
				strings.Join(rotation.ControlPlanes, ", "))
			printNotes(command, append(rotation.Notes,
				"Back up secrets/ again, commit revocations.json, and replace your copies with 'imgbuild cluster kubeconfig'.",
				"Build or personalize control-plane images again: one from before accepts the old credential until it meets the cluster."))
			return err
		},
	}
	flags.add(command)
	return command
}
