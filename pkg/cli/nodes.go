package cli

import (
	"cmp"
	"fmt"
	"io"
	"slices"
	"strings"

	"github.com/spf13/cobra"

	"imgbuild/pkg/internal/cluster/admin"
)

func newNodesCommand() *cobra.Command {
	return newGroup("nodes", "List a cluster's machines, let them in, read their logs and reboot them",
		newNodesListCommand(), newNodesApproveCommand(), newNodesRevokeCommand(), newNodesReadmitCommand(),
		newNodesReinstallCommand(), newNodesResumeCommand(), newNodesGatherCommand(), newNodesRecoveryKeyCommand(),
		newNodesLogsCommand(), newNodesRebootCommand(), newNodesShutdownCommand())
}

type machinesResult struct {
	Machines []admin.Machine `json:"machines"`
}

func newNodesListCommand() *cobra.Command {
	var flags fleetFlags
	var onlyWaiting bool
	command := &cobra.Command{
		Use:     "list",
		Short:   "List the machines that have joined, wait, are revoked or are expected",
		Example: "  imgbuild nodes list --cluster lab --waiting",
		Args:    cobra.NoArgs,
		RunE: func(command *cobra.Command, _ []string) error {
			running, err := flags.open(command)
			if err != nil {
				return err
			}
			booting := flags.server().Booting(command.Context())
			machines, err := running.Machines(command.Context())
			if err != nil && booting == nil {
				return err
			} else if err != nil {
				printNotes(command, []string{"These are only the machines that 'imgbuild serve' knows: " + err.Error()})
			}
			machines = slices.DeleteFunc(machines, func(m admin.Machine) bool {
				return m.State == admin.Expected && slices.ContainsFunc(booting, func(b admin.Machine) bool { return b.Name == m.Name })
			})
			machines = slices.DeleteFunc(append(machines, booting...), func(m admin.Machine) bool { return onlyWaiting && m.State != admin.Waiting })
			if flags.asJSON {
				return printJSON(command, machinesResult{machines})
			}
			if onlyWaiting && len(machines) == 0 {
				fmt.Fprintln(command.ErrOrStderr(), "No machine is waiting.")
				return nil
			}
			return printMachines(command.OutOrStdout(), machines)
		},
	}
	flags.add(command)
	command.Flags().BoolVar(&onlyWaiting, "waiting", false, "list only those that wait for an operator")
	return command
}

func printMachines(out io.Writer, machines []admin.Machine) error {
	rows := [][]string{{"NAME", "STATE", "ROLE", "ID", "ADDRESS", "SERIAL", "MAC", "ADMITTED-BY"}}
	hasTPMs := slices.ContainsFunc(machines, func(m admin.Machine) bool { return m.Hardware.TPM != "" })
	if hasTPMs {
		rows[0] = append(rows[0], "TPM")
	}
	reasons := ""
	for _, m := range machines {
		macs := m.Hardware.MACs
		if len(macs) > 2 {
			macs = []string{macs[0], fmt.Sprintf("+%d", len(macs)-1)}
		}
		rows = append(rows, []string{m.Name, string(m.State), string(m.Role), admin.Short(m.ID), m.Address, m.Hardware.Serial,
			strings.Join(macs, ","), string(m.AdmittedBy)})
		if hasTPMs {
			rows[len(rows)-1] = append(rows[len(rows)-1], m.Hardware.TPM)
		}
		if m.Reason != "" {
			reasons += fmt.Sprintf("\n%s: %s", strings.TrimSpace(m.Name+" "+admin.Short(m.ID)), m.Reason)
		}
	}
	err := printTable(out, rows)
	if reasons != "" {
		fmt.Fprintln(out, reasons)
	}
	return err
}

func newNodesApproveCommand() *cobra.Command {
	var flags fleetFlags
	var name string
	var consent consent
	command := &cobra.Command{
		Use:   "approve ID|NAME|SERIAL|MAC|FINGERPRINT...",
		Short: "Admit waiting machines",
		Long: "Admit waiting machines. The first four or more characters of an ID are enough.\n" +
			"A machine that has joined already gets the restricted labels of its row.\n" +
			"A machine that waits for 'imgbuild serve' takes the whole fingerprint on its console.",
		Example: "  imgbuild nodes approve --cluster lab 7c41d09e\n  imgbuild nodes approve --cluster lab 52:54:00:12:34:56 --name box-51",
		Args:    cobra.MinimumNArgs(1),
		RunE: func(command *cobra.Command, args []string) (err error) {
			if command.Flags().Changed("name") {
				if len(args) > 1 {
					return usageErrorf("--name is for one machine, and %d are given: approve them one by one", len(args))
				}
				if name, err = nodeName(name); err != nil {
					return err
				}
			}
			booting, rest, err := flags.server().Approve(command.Context(), args)
			if name != "" && len(booting) > 0 && booting[0].Name != name {
				fmt.Fprintf(command.ErrOrStderr(),
					"notice: --name does not apply to a machine that boots from 'imgbuild serve': rename %s in the inventory\n", booting[0].Name)
			}
			var approved []admin.Machine
			if len(rest) > 0 {
				var running *admin.Fleet
				if running, err = flags.open(command); err == nil {
					approved, err = running.Access().Approve(command.Context(), rest, name, func(risk string) error { return consent.get(command, risk) })
				}
			}
			if all := slices.Concat(booting, approved); flags.asJSON && len(all) > 0 {
				return cmp.Or(err, printJSON(command, machinesResult{all}))
			}
			for _, m := range booting {
				fmt.Fprintf(command.OutOrStdout(), "Approved %s as %s. It gets its config when it next asks.\n", m.ID, m.Name)
			}
			for _, m := range approved {
				if m.State == admin.Approved {
					fmt.Fprintf(command.OutOrStdout(), "Approved %s as %s. It joins when it next asks.\n", admin.Short(m.ID), m.Name)
				} else {
					fmt.Fprintf(command.OutOrStdout(), "Approved %s, which is admitted already. It gets all labels of its row.\n", m.Name)
				}
			}
			return err
		},
	}
	flags.add(command)
	consent.add(command)
	command.Flags().StringVar(&name, "name", "", "the node `NAME` to give it (default: the one in 'nodes list')")
	return command
}

const revokeRisk = "Its Node is deleted without being drained, and its pods stop. Open watches and exec sessions of all users are closed once."

func newNodesRevokeCommand() *cobra.Command {
	var flags fleetFlags
	var consent consent
	command := &cobra.Command{
		Use:   "revoke NAME",
		Short: "Shut a worker out",
		Long: "Shut a worker out: its name, its certificates, its device key and its hardware.\n" + revokeRisk +
			"\n'imgbuild nodes readmit' lets it back.",
		Example: "  imgbuild nodes revoke --cluster lab box-7",
		Args:    cobra.ExactArgs(1),
		RunE: func(command *cobra.Command, args []string) error {
			running, name, err := flags.openFor(command, args[0])
			if err != nil {
				return err
			}
			outcome, err := running.Access().Revoke(command.Context(), name, func() error {
				risk := "This shuts " + name + " out. " + revokeRisk
				// This only asks, as a stolen machine must be shut out whatever it holds.
				if volumes := running.VolumesOn(command.Context(), name); len(volumes) > 0 {
					risk += "\nPods lose their access to " + strings.Join(volumes, ", ") + "."
				}
				return consent.get(command, risk)
			})
			if err != nil {
				return err
			}
			return flags.printOutcome(command, outcome, "Revoked "+name+".", name+" is revoked already.")
		},
	}
	flags.add(command)
	consent.add(command)
	return command
}

func newNodesReadmitCommand() *cobra.Command {
	var flags fleetFlags
	var newHardware bool
	command := &cobra.Command{
		Use:     "readmit NAME",
		Short:   "Let a re-imaged or revoked worker back under its name",
		Example: "  imgbuild nodes readmit --cluster lab box-7\n  imgbuild nodes readmit --cluster lab box-7 --new-hardware",
		Args:    cobra.ExactArgs(1),
		RunE: func(command *cobra.Command, args []string) error {
			running, name, err := flags.openFor(command, args[0])
			if err != nil {
				return err
			}
			outcome, err := running.Access().Readmit(command.Context(), name, newHardware)
			if err != nil {
				return err
			}
			return flags.printOutcome(command, outcome, "Readmitted "+name+".", name+" is readmitted already.")
		},
	}
	flags.add(command)
	command.Flags().BoolVar(&newHardware, "new-hardware", false, "give the name to another machine; a revoked one stays shut out")
	return command
}
