// Package cli is the imgbuild command line, as one function of arguments and streams.
package cli

import (
	"context"
	"errors"
	"fmt"
	"io"
	"syscall"

	"imgbuild/internal/text/problem"

	"github.com/spf13/cobra"
)

// Exit codes.
const (
	exitDone   = 0
	exitFailed = 1
	exitUsage  = 2
)

// Run runs imgbuild with args, which exclude the program's name, and returns the exit
// code: 0 done, 1 failed, 2 wrong usage.
func Run(ctx context.Context, args []string, stdin io.Reader, stdout, stderr io.Writer) int {
	root := newRootCommand()
	root.SetArgs(append([]string{}, args...)) // cobra reads os.Args in place of nil
	root.SetIn(stdin)
	root.SetOut(stdout)
	root.SetErr(stderr)
	addCompletion(root)
	refuseRepeatedFlags(root)

	// Whatever fails before a command's own code starts is cobra rejecting the arguments.
	started := false
	onStart(root, func() { started = true })

	command, err := root.ExecuteContextC(ctx)
	var usage usageError
	switch {
	case err == nil:
		return exitDone
	case !started || errors.As(err, &usage):
		_, _ = fmt.Fprintf(stderr, "imgbuild: %v\nRun '%s --help' for usage.\n", err, command.CommandPath())
		return exitUsage
	case ctx.Err() != nil && !errors.As(err, &problem.Unfinished{}):
		_, _ = fmt.Fprintln(stderr, "imgbuild: interrupted")
	case errors.Is(err, syscall.ENOSPC):
		_, _ = fmt.Fprintf(stderr, "imgbuild: %v\nThe disk is full: free some space ('imgbuild cache clean' empties the cache) and try again.\n", err)
	default:
		_, _ = fmt.Fprintf(stderr, "imgbuild: %v\n", err)
	}
	return exitFailed
}

func newRootCommand() *cobra.Command {
	root := &cobra.Command{
		Use:   "imgbuild",
		Short: "Build immutable OS images for Kubernetes nodes",
		Long: "Build immutable OS images for Kubernetes nodes, which join their cluster at first boot.\n" +
			"Start with 'imgbuild lab up' for a cluster on this machine, or with 'imgbuild cluster init' for real ones.\n\n" +
			"Results go to standard output, and progress to standard error.\n" +
			"The exit code is 0 when done, 1 after a failure and 2 for wrong usage.",
		Version:       version,
		SilenceErrors: true,
		SilenceUsage:  true,
	}
	addTopic := func(title string, commands ...*cobra.Command) {
		root.AddGroup(&cobra.Group{ID: title, Title: title + ":"})
		for _, command := range commands {
			command.GroupID = title
			root.AddCommand(command)
		}
	}
	addTopic("Build images", newBuildCommand(), newPersonalizeCommand(), newLockCommand(), newValidateCommand(), newInspectCommand())
	addTopic("Put them on machines", newFlashCommand(), newStickCommand(), newServeCommand(), newPoolCommand())
	addTopic("Run a cluster", newClusterCommand(), newNodesCommand(), newReleaseCommand(), newUpgradeCommand())
	addTopic("Try things out", newLabCommand())
	root.AddCommand(newDoctorCommand(), newCacheCommand(), newVersionCommand(), newSchemaCommand(), newManualCommand())
	root.SetFlagErrorFunc(noSuchFlag)
	root.SetVersionTemplate("imgbuild {{.Version}}\n")
	return root
}

func showHelp(command *cobra.Command, _ []string) error { return command.Help() }

func onStart(command *cobra.Command, started func()) {
	if run := command.RunE; run != nil {
		command.RunE = func(command *cobra.Command, args []string) error {
			started()
			return run(command, args)
		}
	}
	for _, child := range command.Commands() {
		onStart(child, started)
	}
}

// usageError is a mistake in the arguments, as opposed to a failure of the work.
type usageError struct{ error }

func usageErrorf(format string, args ...any) error {
	return usageError{fmt.Errorf(format, args...)}
}

// newGroup returns a command that only holds others. Unlike cobra's default, it fails on
// an unknown subcommand.
func newGroup(use, short string, children ...*cobra.Command) *cobra.Command {
	group := &cobra.Command{
		Use:   use,
		Short: short,
		Args:  noSuchCommand,
		RunE:  showHelp,
	}
	group.AddCommand(children...)
	return group
}
