package cli

import (
	"errors"
	"fmt"

	"github.com/spf13/cobra"

	"imgbuild/pkg/internal/cluster/admin"
)

type backupsResult struct {
	Backups []admin.StoredBackup `json:"backups"`
}

func newClusterBackupsCommand() *cobra.Command {
	var flags fleetFlags
	command := &cobra.Command{
		Use:     "backups",
		Short:   "List the automatic backups of etcd, and where they are",
		Long:    "List the automatic backups of etcd that the control planes, the folder and the bucket have, and each worker's newest copy.\nThe data in volumes is not in them.",
		Example: "  imgbuild cluster backups --cluster lab",
		Args: func(_ *cobra.Command, args []string) error {
			if len(args) > 0 {
				return errors.New("this takes no argument: name the cluster with --cluster DIR")
			}
			return nil
		},
		RunE: func(command *cobra.Command, _ []string) error {
			running, err := flags.open(command)
			if err != nil {
				return err
			}
			all, notes, err := running.Backups().List(command.Context())
			printNotes(command, notes)
			switch {
			case err != nil:
				return err
			case flags.asJSON:
				return printJSON(command, backupsResult{append([]admin.StoredBackup{}, all...)})
			case len(all) == 0:
				fmt.Fprintln(command.ErrOrStderr(), "There is no backup yet. 'imgbuild cluster status' says when the next is due.")
				return nil
			}
			rows := [][]string{{"NAME", "TIME", "SIZE", "PLACE"}}
			for _, b := range all {
				rows = append(rows, []string{b.Name, b.Time.Format(timeInTable), sizeInTable(b.Size), b.Place})
			}
			return printTable(command.OutOrStdout(), rows)
		},
	}
	flags.add(command)
	return command
}
