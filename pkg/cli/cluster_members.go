package cli

import (
	"fmt"
	"strings"

	"github.com/spf13/cobra"

	"imgbuild/pkg/internal/cluster/removal"
)

const foundRisk = "If a control plane that does not answer has ever run this cluster, this starts a second, empty one beside it."

func newClusterFoundCommand() *cobra.Command {
	var flags fleetFlags
	var consent consent
	command := &cobra.Command{
		Use:     "found NAME",
		Short:   "Order a waiting control plane to found the cluster without its peers",
		Long:    "Order a waiting control plane to found the cluster without the peers that it waits for.\n" + foundRisk,
		Example: "  imgbuild cluster found --cluster lab cp-1",
		Args:    cobra.ExactArgs(1),
		RunE: func(command *cobra.Command, args []string) error {
			running, name, err := flags.openFor(command, args[0])
			if err != nil {
				return err
			}
			if err := consent.check(command, foundRisk); err != nil {
				return err
			}
			outcome, err := running.Membership().Found(command.Context(), name, func(silent []string) error {
				if len(silent) == 0 {
					return consent.ask(command, foundRisk)
				}
				return consent.ask(command, fmt.Sprintf("No answer from %s. %s", strings.Join(silent, ", "), foundRisk))
			})
			if err != nil {
				return err
			}
			return flags.printOutcome(command, outcome, name+" founds the cluster.", name+" is founding the cluster already.")
		},
	}
	flags.add(command)
	consent.add(command)
	return command
}

func newClusterRemoveMemberCommand() *cobra.Command {
	var flags fleetFlags
	var consent consent
	var loseVolumes bool
	command := &cobra.Command{
		Use:     "remove-member NAME",
		Short:   "Take a control plane out of etcd, so that it can be replaced",
		Example: "  imgbuild cluster remove-member --cluster lab cp-2",
		Args:    cobra.ExactArgs(1),
		RunE: func(command *cobra.Command, args []string) error {
			running, name, err := flags.openFor(command, args[0])
			if err != nil {
				return err
			}
			if !loseVolumes {
				if err := removal.KeptFor(name, running.VolumesOn(command.Context(), name)); err != nil {
					return err
				}
			}
			outcome, err := running.Membership().RemoveMember(command.Context(), name, func() error {
				return consent.get(command, name+" serves the cluster now. This stops its etcd and its API server, and deletes its Node.")
			})
			if err != nil {
				return err
			}
			return flags.printOutcome(command, outcome, "Removed "+name+" from etcd, and deleted its Node.", name+" is no member of etcd.")
		},
	}
	flags.add(command)
	consent.add(command)
	addVolumesFlag(command, &loseVolumes)
	return command
}
