package cli

import (
	"slices"

	"github.com/spf13/cobra"
)

func commands() []*cobra.Command {
	own := []*cobra.Command{newBuildCommand(), newLockCommand(), newDoctorCommand(), newVersionCommand()}
	return slices.Concat(own, validateCommands(), imageCommands(), clusterCommands())
}
