package cli

import (
	"cmp"
	"encoding/json"
	"fmt"
	"io"
	"strings"
	"text/tabwriter"

	"github.com/spf13/cobra"

	"imgbuild/pkg/internal/output"
)

func printJSON[T any](command *cobra.Command, value T) error {
	encoder := json.NewEncoder(command.OutOrStdout())
	encoder.SetIndent("", "  ")
	encoder.SetEscapeHTML(false)
	return encoder.Encode(value)
}

// printTable shows an empty cell as a hyphen, so that each line has as many words as the heading.
func printTable(out io.Writer, rows [][]string) error {
	table := tabwriter.NewWriter(out, 0, 0, 2, ' ', 0)
	for _, row := range rows {
		for i, cell := range row {
			row[i] = cmp.Or(cell, "-")
		}
		fmt.Fprintln(table, strings.Join(row, "\t"))
	}
	return table.Flush()
}

func printNotes(command *cobra.Command, notes []string) {
	for _, note := range notes {
		fmt.Fprintln(command.ErrOrStderr(), "Note:", note)
	}
}

// addForceFlag is for each command that writes an output.
func addForceFlag(command *cobra.Command) {
	command.Flags().Bool("force", false, "overwrite a file even if it has been used, or is of another kind or cluster")
}

func isForced(command *cobra.Command) bool {
	force, _ := command.Flags().GetBool("force")
	return force
}

// prepareOutput applies the rule for outputs to a path that the user has named.
func prepareOutput(command *cobra.Command, path string, content output.Content) error {
	return output.Output{Path: path, Content: content, Force: isForced(command)}.Prepare()
}
