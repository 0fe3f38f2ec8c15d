package cli

import (
	"cmp"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"slices"

	"github.com/spf13/cobra"

	"imgbuild/internal/text/problem"
	"imgbuild/pkg/internal/lab"
	"imgbuild/pkg/internal/vm"
)

func newLabCommand() *cobra.Command {
	return newGroup("lab", "Run a whole cluster on this machine",
		newLabInitCommand(), newLabUpCommand(), newLabStatusCommand(), newLabListCommand(), newLabScaleCommand(), newLabSSHCommand(),
		newLabKubeconfigCommand(), newLabGatherCommand(), newLabDownCommand(), newLabRehearseCommand(), newLabVagrantCommand())
}

// onLab gives a command the flag --name, and has it run with that lab.
func onLab(command *cobra.Command, run func(command *cobra.Command, l *lab.Lab, args []string) error) *cobra.Command {
	given := command.Flags().String("name", "", "the lab's `NAME` (default $IMGBUILD_LAB, or else \"default\")")
	_ = command.RegisterFlagCompletionFunc("name", func(*cobra.Command, []string, string) ([]string, cobra.ShellCompDirective) {
		names, _ := lab.Names()
		return names, cobra.ShellCompDirectiveNoFileComp
	})
	if command.Args == nil {
		command.Args = cobra.NoArgs
	}
	command.RunE = func(command *cobra.Command, args []string) error {
		name := *given
		if !command.Flags().Changed("name") { // An empty one may be an unset variable, and must not mean another lab.
			name = cmp.Or(os.Getenv("IMGBUILD_LAB"), "default")
		}
		name, err := vm.OwnerName(name)
		if err != nil {
			return usageErrorf("--name: %w", err)
		}
		l, err := lab.Named(name, command.ErrOrStderr())
		if err != nil {
			return err
		}
		defer l.Close()
		return run(command, l, args)
	}
	return command
}

func newLabStatusCommand() *cobra.Command {
	command := &cobra.Command{Use: "status", Short: "Show each machine of a lab, and what it says"}
	asJSON := command.Flags().Bool("json", false, "print the result as JSON")
	return onLab(command, func(command *cobra.Command, l *lab.Lab, _ []string) error { return printLab(command, l, *asJSON) })
}

func printLab(command *cobra.Command, l *lab.Lab, asJSON bool) error {
	status, err := l.Status(command.Context())
	if err != nil {
		return err
	}
	if asJSON {
		return printJSON(command, status)
	}
	rows := [][]string{{"NAME", "ROLE", "ADDRESS", "MACHINE", "READY", "SAYS"}}
	for _, node := range status.Nodes {
		if node.Ready {
			node.Says = ""
		}
		rows = append(rows, []string{node.Name, string(node.Role), node.Address, node.Machine, yesOrNo(node.Ready), node.Says})
	}
	out := command.OutOrStdout()
	if err := printTable(out, rows); err != nil {
		return err
	}
	fmt.Fprintln(out)
	facts := [][]string{{"lab", status.Name}, {"provider", status.Provider}, {"network", status.Network}, {"cluster", status.Cluster},
		{"kubeconfig", status.Kubeconfig}, {"problem", status.APIProblem}}
	return printTable(out, slices.DeleteFunc(facts, func(fact []string) bool { return fact[1] == "" }))
}

func yesOrNo(yes bool) string {
	if yes {
		return "yes"
	}
	return "no"
}

type labsResult struct {
	Labs []string `json:"labs"`
}

func newLabListCommand() *cobra.Command {
	command := &cobra.Command{Use: "list", Short: "List your labs", Args: cobra.NoArgs}
	asJSON := command.Flags().Bool("json", false, "print the result as JSON")
	command.RunE = func(command *cobra.Command, _ []string) error {
		names, err := lab.Names()
		if err == nil && *asJSON {
			return printJSON(command, labsResult{append([]string{}, names...)})
		}
		for _, name := range names {
			fmt.Fprintln(command.OutOrStdout(), name)
		}
		return err
	}
	return command
}

func newLabSSHCommand() *cobra.Command {
	return onLab(&cobra.Command{
		Use:     "ssh [NODE] [-- COMMAND...]",
		Short:   "Log in to a node as root, by default the first control plane",
		Example: "  imgbuild lab ssh worker-1 -- journalctl -u kubelet",
		Args:    cobra.ArbitraryArgs,
	}, func(command *cobra.Command, l *lab.Lab, args []string) error {
		var node string
		if len(args) > 0 && command.ArgsLenAtDash() != 0 {
			node, args = args[0], args[1:]
		}
		login, err := l.SSH(command.Context(), node)
		if err != nil {
			return err
		}
		ssh := exec.CommandContext(command.Context(), "ssh", slices.Concat(login, []string{"--"}, args)...)
		ssh.Stdin, ssh.Stdout, ssh.Stderr = command.InOrStdin(), command.OutOrStdout(), command.ErrOrStderr()
		if err = ssh.Run(); errors.Is(err, exec.ErrNotFound) {
			return problem.New("ssh is not installed", "install the package openssh-client")
		} else if err != nil {
			return fmt.Errorf("ssh: %w", err)
		}
		return nil
	})
}

func newLabKubeconfigCommand() *cobra.Command {
	command := &cobra.Command{Use: "kubeconfig", Short: "Print a lab's admin kubeconfig, for use on this machine"}
	output := command.Flags().StringP("output", "o", "", "write to `FILE`, readable only by you")
	addForceFlag(command)
	return onLab(command, func(command *cobra.Command, l *lab.Lab, _ []string) error {
		text, clusterDir, err := l.Kubeconfig(command.Context())
		if err != nil {
			return err
		}
		destination, err := openCredentialOutput(command, *output, clusterDir)
		if err != nil {
			return err
		}
		defer destination.discard()
		return destination.write(text)
	})
}

func newLabDownCommand() *cobra.Command {
	command := &cobra.Command{Use: "down", Short: "Remove a lab: its machines, disks, network and keys"}
	uri := command.Flags().String("uri", "", "the libvirt `URI` to search, if the lab's folder is lost")
	return onLab(command, func(command *cobra.Command, l *lab.Lab, _ []string) error {
		found, err := l.Down(command.Context(), *uri)
		if err != nil {
			return err
		}
		if found {
			fmt.Fprintf(command.OutOrStdout(), "Removed the lab %s.\n", l.Name())
		} else {
			fmt.Fprintf(command.OutOrStdout(), "There is no lab named %s.\n", l.Name())
		}
		return nil
	})
}
