package cli

import "github.com/spf13/cobra"

func commands() []*cobra.Command {
	return append(append(validateCommands(), imageCommands()...), clusterCommands()...)
}
