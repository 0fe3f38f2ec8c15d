package cli

import (
	"fmt"

	"github.com/spf13/cobra"

	"imgbuild/pkg/internal/cluster/admin"
	"imgbuild/pkg/internal/cluster/removal"
	"imgbuild/pkg/internal/netboot"
	"imgbuild/pkg/internal/netboot/installs"
	"imgbuild/pkg/nodeconfig"
)

// server returns the way to 'imgbuild serve', which knows machines before their cluster does.
func (f *fleetFlags) server() netboot.Remote {
	dir, _, _ := f.resolve() // Without a directory there is no server.
	return netboot.Remote{ClusterDir: dir}
}

func (f *fleetFlags) tellServer(command *cobra.Command, verb netboot.Verb, word string) (netboot.Outcome, error) {
	if f.server().ClusterDir == "" {
		return netboot.Outcome{}, errNoClusterDir
	}
	return f.server().Tell(command.Context(), verb, word)
}

func newNodesReinstallCommand() *cobra.Command {
	flags := fleetFlags{needsDirectory: true}
	var consent consent
	var loseVolumes bool
	command := &cobra.Command{
		Use:   "reinstall NAME",
		Short: "Have 'imgbuild serve' install a machine anew",
		Long: "Have 'imgbuild serve' install a machine anew when it next boots from the network. That erases its system and its data.\n" +
			"It also gives a machine that has failed another try. Drain and restart the machine yourself.",
		Example: "  imgbuild nodes reinstall --cluster shop box-7",
		Args:    cobra.ExactArgs(1),
		RunE: func(command *cobra.Command, args []string) error {
			name, err := nodeName(args[0])
			if err != nil {
				return err
			}
			listed, err := flags.tellServer(command, netboot.List, "")
			if err != nil {
				return err
			}
			for _, m := range listed.Status.Machines {
				if m.Name == name && m.Installed {
					// Without secrets/, the cluster cannot be asked, and the question below must do.
					if running, err := flags.open(command); err == nil && !loseVolumes {
						if err := removal.KeptFor(name, running.VolumesOn(command.Context(), name)); err != nil {
							return err
						}
					}
					if err := consent.get(command, reinstallRisk(m)); err != nil {
						return err
					}
				}
			}
			outcome, err := flags.tellServer(command, netboot.Reinstall, name)
			if err != nil {
				return err
			}
			return flags.printOutcome(command, admin.Outcome{Name: name, Changed: true, Notes: stoppedNote(outcome)},
				name+" is installed anew when it next boots from the network.", "")
		},
	}
	flags.add(command)
	consent.add(command)
	addVolumesFlag(command, &loseVolumes)
	return command
}

func reinstallRisk(m installs.Machine) string {
	if m.Role == nodeconfig.ControlPlane {
		return fmt.Sprintf("%s is a control plane, and loses its etcd data. If it is the only one, take a snapshot first. "+
			"If there are others, run 'imgbuild cluster remove-member %[1]s' first.", m.Name)
	}
	return m.Name + " loses its system and all volumes on its disk when it next boots from the network."
}

func newNodesResumeCommand() *cobra.Command {
	flags := fleetFlags{needsDirectory: true}
	command := &cobra.Command{
		Use:   "resume",
		Short: "Let 'imgbuild serve' go on in spite of the machines that have failed",
		Args:  cobra.NoArgs,
		RunE: func(command *cobra.Command, _ []string) error {
			outcome, err := flags.tellServer(command, netboot.Resume, "")
			if err != nil {
				return err
			}
			return flags.printOutcome(command, admin.Outcome{Changed: outcome.Excused > 0, Notes: stoppedNote(outcome)},
				fmt.Sprintf("The rollout goes on. Failures that no longer count: %d.", outcome.Excused), "No failure holds the rollout up.")
		},
	}
	flags.add(command)
	return command
}

func stoppedNote(outcome netboot.Outcome) []string {
	if outcome.Stopped {
		return []string{"'imgbuild serve' is not running. This holds when it next does."}
	}
	return nil
}
