package cli

import (
	"fmt"
	"runtime"

	"github.com/spf13/cobra"
)

// version is set by the Makefile.
var version = "devel"

type versionResult struct {
	Version string `json:"version"`
	Go      string `json:"go"`
}

func newVersionCommand() *cobra.Command {
	var asJSON bool
	command := &cobra.Command{
		Use:   "version",
		Short: "Print imgbuild's version",
		Args:  cobra.NoArgs,
		RunE: func(command *cobra.Command, _ []string) error {
			if asJSON {
				return printJSON(command, versionResult{version, runtime.Version()})
			}
			fmt.Fprintln(command.OutOrStdout(), "imgbuild", version)
			return nil
		},
	}
	command.Flags().BoolVar(&asJSON, "json", false, "print the version as JSON")
	return command
}
