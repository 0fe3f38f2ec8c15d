package cli

import (
	"fmt"

	"github.com/spf13/cobra"

	"imgbuild/pkg/internal/build"
)

func newPersonalizeCommand() *cobra.Command {
	var path string
	var asJSON bool
	command := &cobra.Command{
		Use:   "personalize IMAGE -o FILE",
		Short: "Copy an image and add to its embedded config",
		Long: "Copy an ISO, a raw or qcow2 disk, a box or an OVA, and add to its embedded config.\n" +
			"A stock Fedora CoreOS ISO works too.\n" +
			"What the image already holds stays, unless a flag or a file overrides it. FILE may be IMAGE.",
		Example: "  imgbuild personalize out/worker.iso -o rack1.iso --cluster lab --label rack=1",
		Args:    cobra.ExactArgs(1),
	}
	options := addConfigFlags(command)
	addForceFlag(command)
	command.Flags().StringVarP(&path, "output", "o", "", "write the image to `FILE`")
	command.Flags().BoolVar(&asJSON, "json", false, "print JSON")
	command.RunE = func(command *cobra.Command, args []string) error {
		if path == "" || path == "-" {
			return usageErrorf("name the file to write with -o FILE")
		}
		result, err := build.Personalize(command.Context(), args[0], path, *options, isForced(command))
		if err != nil {
			return err
		}
		for _, notice := range result.Notices {
			fmt.Fprintln(command.ErrOrStderr(), "notice:", notice)
		}
		if asJSON {
			return printJSON(command, result)
		}
		_, err = fmt.Fprintln(command.OutOrStdout(), result.Path)
		return err
	}
	return command
}
