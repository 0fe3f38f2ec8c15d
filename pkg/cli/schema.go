package cli

import (
	"io"

	"github.com/spf13/cobra"

	"imgbuild/blueprints"
)

func newSchemaCommand() *cobra.Command {
	return &cobra.Command{
		Use:     "schema",
		Short:   "Print the JSON Schema of a blueprint, for editors",
		Example: "  imgbuild schema > blueprint.schema.json",
		Args:    cobra.NoArgs,
		RunE: func(command *cobra.Command, _ []string) error {
			_, err := io.WriteString(command.OutOrStdout(), blueprints.Schema)
			return err
		},
	}
}
