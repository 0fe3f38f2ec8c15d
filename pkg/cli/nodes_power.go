package cli

import (
	"time"

	"github.com/spf13/cobra"

	"imgbuild/pkg/internal/cluster/admin"
)

const powerHelp = "\nIt refuses if etcd would lose its quorum. The node takes pods again when it is back."

func newNodesRebootCommand() *cobra.Command {
	var options admin.PowerOptions
	command := newPowerCommand(&options, &cobra.Command{
		Use:     "reboot NAME",
		Short:   "Drain a node and reboot it",
		Long:    "Drain a node and reboot it, through the API." + powerHelp,
		Example: "  imgbuild nodes reboot --cluster shop till-3",
	})
	command.Flags().BoolVar(&options.NoWait, "no-wait", false, "do not wait for the node to be Ready again")
	return command
}

func newNodesShutdownCommand() *cobra.Command {
	return newPowerCommand(&admin.PowerOptions{Off: true}, &cobra.Command{
		Use:     "shutdown NAME",
		Short:   "Drain a node and switch it off",
		Long:    "Drain a node and switch it off, through the API." + powerHelp,
		Example: "  imgbuild nodes shutdown --cluster shop till-3",
	})
}

func newPowerCommand(options *admin.PowerOptions, command *cobra.Command) *cobra.Command {
	var flags fleetFlags
	var consent consent
	flags.add(command)
	consent.add(command)
	command.Flags().BoolVar(&options.NoDrain, "no-drain", false, "leave the pods to stop with the node")
	command.Flags().DurationVar(&options.Timeout, "timeout", 10*time.Minute, "how long to wait for each step")
	command.Args = oneNodeName
	command.RunE = func(command *cobra.Command, args []string) error {
		if err := checkTimeout(options.Timeout); err != nil {
			return err
		}
		running, name, err := flags.openFor(command, args[0])
		if err != nil {
			return err
		}
		options.Confirm = func(risk string) error { return consent.get(command, risk) }
		outcome, err := running.Power().Order(command.Context(), name, *options)
		if err != nil {
			return err
		}
		return flags.printOutcome(command, outcome, name+either(options.Off, " is shutting down.", either(options.NoWait, " is rebooting.", " has rebooted, and is Ready.")), "")
	}
	return command
}
