package cli

import (
	"bytes"
	"fmt"
	"os"
	"path/filepath"

	"github.com/spf13/cobra"

	"imgbuild/internal/sys/fileio"
	"imgbuild/internal/text/problem"
	"imgbuild/pkg/internal/lab"
	"imgbuild/vagrant"
)

func newLabInitCommand() *cobra.Command {
	command := &cobra.Command{Use: "init --provider=vagrant [DIR]", Short: "Write the Vagrantfile of a lab", Args: cobra.MaximumNArgs(1)}
	provider := command.Flags().String("provider", lab.Vagrant, "the `NAME` of the provider; only vagrant needs a file")
	command.RunE = func(command *cobra.Command, args []string) error {
		if *provider != lab.Vagrant {
			return usageErrorf("only --provider=vagrant needs a file: for the others, run 'imgbuild lab up'")
		}
		path := filepath.Join(append(args, "Vagrantfile")...)
		if old, err := os.ReadFile(path); err == nil && !bytes.Equal(old, vagrant.File) {
			return problem.Errorf("%s exists, and is never overwritten", path).WithRemedy("remove it, or name another folder")
		}
		if _, err := fileio.Keep(path, vagrant.File, 0o644); err != nil {
			return err
		}
		fmt.Fprintln(command.ErrOrStderr(), "Next: run 'vagrant up' beside it. Keep .vagrant/ and kubeconfig out of git.")
		_, err := fmt.Fprintln(command.OutOrStdout(), path)
		return err
	}
	return command
}

type vagrantReleaseResult struct {
	Gone bool `json:"gone"`
}

// newLabVagrantCommand holds what the Vagrantfile calls. Users keep their copies of that file, so these stay.
func newLabVagrantCommand() *cobra.Command {
	prepare := &cobra.Command{Use: "prepare", Short: "Make all of a lab but its machines, and print their plan"}
	readFlags := addLabFlags(prepare)
	group := newGroup("vagrant", "The steps of a lab's Vagrantfile",
		onLab(prepare, func(command *cobra.Command, l *lab.Lab, _ []string) error {
			edit, err := readFlags()
			if err != nil {
				return err
			}
			plan, err := l.PrepareForVagrant(command.Context(), edit)
			if err != nil {
				return err
			}
			return printJSON(command, plan)
		}),
		onLab(&cobra.Command{Use: "wait", Short: "Wait until the nodes that run are Ready"}, func(command *cobra.Command, l *lab.Lab, _ []string) error {
			return l.AwaitVagrant(command.Context(), labTimeout)
		}),
		onLab(&cobra.Command{Use: "release", Short: "Remove a lab that has no machines"}, func(command *cobra.Command, l *lab.Lab, _ []string) error {
			gone, err := l.DownIfEmpty(command.Context())
			if err != nil {
				return err
			}
			return printJSON(command, vagrantReleaseResult{gone})
		}))
	group.Hidden = true
	return group
}
