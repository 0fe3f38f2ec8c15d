package cli

import (
	"fmt"
	"slices"
	"strings"

	"github.com/spf13/cobra"

	"imgbuild/internal/osimage/distro"
	"imgbuild/internal/text/problem"
	"imgbuild/pkg/internal/validate"
)

func newValidateCommand() *cobra.Command {
	var asJSON bool
	var options validate.Options
	command := &cobra.Command{
		Use:   "validate FILE...",
		Short: "Check blueprints, Butane and Ignition configs, credentials and cluster directories",
		Long: "Check blueprints, Butane and Ignition configs, kubeconfigs and join commands, a stick's\n" +
			"node.toml, a cluster directory, or its cluster.toml, inventory, manifests and pools one by one.\n\n" +
			"The content tells which is which. A config is checked for the blueprint that is named with it,\n" +
			"or else for the role's own image. Whether a package, a unit or a user exists shows only in a build.",
		Args: cobra.MinimumNArgs(1),
		RunE: func(command *cobra.Command, paths []string) error {
			return runValidate(command, paths, options, asJSON)
		},
	}
	command.Flags().BoolVar(&asJSON, "json", false, "print what was understood, normalised, with secrets masked")
	command.Flags().StringVar(&options.Distro, "distro", "", "check blueprints and configs for the base of that `NAME`, as a build with this flag does")
	addFilesDirFlag(command, &options.FilesDir)
	_ = command.RegisterFlagCompletionFunc("distro", cobra.FixedCompletions(distro.Names, cobra.ShellCompDirectiveNoFileComp))
	return command
}

func runValidate(command *cobra.Command, paths []string, options validate.Options, asJSON bool) error {
	options.Beside = paths
	if options.Distro != "" && !slices.Contains(distro.Names, options.Distro) {
		return usageErrorf("--distro must be one of %s", strings.Join(distro.Names, ", "))
	}
	var reports []validate.Report
	var problems problem.List
	for _, path := range paths {
		// Reading a pipe or a terminal can block, and Ctrl-C must still end the command.
		done := make(chan validate.Report, 1)
		go func() { done <- validate.File(path, options) }()
		var report validate.Report
		select {
		case report = <-done:
		case <-command.Context().Done():
			return command.Context().Err()
		}
		reports = append(reports, report)
		problems = append(problems, report.Problems...)
		if asJSON || !report.Valid {
			continue
		}
		for _, notice := range report.Notices {
			fmt.Fprintln(command.ErrOrStderr(), "notice:", notice)
		}
		if _, err := fmt.Fprintf(command.OutOrStdout(), "%s: valid %s\n", path, report.Kind); err != nil {
			return err
		}
	}
	if asJSON {
		if err := printJSON(command, reports); err != nil {
			return err
		}
	}
	return problems.Err()
}
