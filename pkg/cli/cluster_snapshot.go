package cli

import (
	"cmp"
	"context"
	"fmt"
	"strings"
	"time"

	"github.com/dustin/go-humanize"
	"github.com/spf13/cobra"

	"imgbuild/internal/api/backup"
	"imgbuild/internal/sys/fileio"
	"imgbuild/pkg/internal/cluster/admin"
	"imgbuild/pkg/internal/output"
)

type snapshotResult struct {
	File string `json:"file"`
	admin.Snapshot
}

func newClusterSnapshotCommand() *cobra.Command {
	var flags fleetFlags
	var path string
	command := &cobra.Command{
		Use:     "snapshot -o FILE",
		Short:   "Save etcd's data to a file",
		Example: "  imgbuild cluster snapshot --cluster lab -o lab.snapshot",
		Args:    cobra.NoArgs,
		RunE: func(command *cobra.Command, _ []string) error {
			if path == "" || path == "-" {
				return usageErrorf("a snapshot is checked before it is kept, so it goes to a file: give -o FILE")
			}
			running, err := flags.open(command)
			if err != nil {
				return err
			}
			dir, kubeconfigs, _ := flags.resolve() // open has reported its error.
			destination, err := openCredentialOutput(command, path, dir, kubeconfigs...)
			if err != nil {
				return err
			}
			defer destination.discard()
			snapshot, err := saveSnapshot(command.Context(), running, destination)
			if err != nil {
				return err
			}
			printNotes(command, []string{snapshotNote(snapshot)})
			if flags.asJSON {
				return printJSON(command, snapshotResult{path, snapshot})
			}
			_, err = fmt.Fprintf(command.OutOrStdout(), "Saved %s (%s) from %s.\n", path, humanize.IBytes(uint64(snapshot.Size)), snapshot.From)
			return err
		},
	}
	flags.add(command)
	command.Flags().StringVarP(&path, "output", "o", "", "write to `FILE`, readable only by you")
	addForceFlag(command)
	return command
}

func saveSnapshot(ctx context.Context, running *admin.Fleet, destination credentialOutput) (admin.Snapshot, error) {
	// Only the new snapshot tells which founding it is of. Any other file is refused before the transfer.
	if err := destination.prepare(output.Content{Kind: output.Snapshot, AnyCluster: true}); err != nil {
		return admin.Snapshot{}, err
	}
	snapshot, err := running.Backups().Snapshot(ctx, destination.file)
	if err != nil {
		return snapshot, err
	}
	taken := output.Content{Kind: output.Snapshot, Cluster: output.Identify(destination.file.Name()).Cluster}
	if err := destination.prepare(taken); err != nil {
		return snapshot, err
	}
	return snapshot, destination.file.Commit()
}

const restoreRisk = "A restore stops the API, and the cluster forgets all that has changed since the snapshot, except revocations."

func newClusterRestoreCommand() *cobra.Command {
	var flags fleetFlags
	var consent consent
	var options admin.RestoreOptions
	command := &cobra.Command{
		Use:     "restore FILE | --backup latest|NAME",
		Short:   "Take the cluster back to a snapshot or a backup",
		Long:    "Take the cluster back to a snapshot or a backup. Neither has the data in volumes.\n" + restoreRisk + "\nIf it is interrupted, run it again.",
		Example: "  imgbuild cluster restore --cluster lab --backup latest\n  imgbuild cluster restore --cluster lab lab.snapshot --without cp-2,cp-3",
		Args:    cobra.MaximumNArgs(1),
		RunE: func(command *cobra.Command, args []string) (err error) {
			options.File = cmp.Or(args...)
			if err := checkRestoreSource(options); err != nil {
				return err
			}
			for i, name := range options.Without {
				if options.Without[i], err = nodeName(name); err != nil {
					return err
				}
			}
			if err := cmp.Or(checkTimeout(options.Timeout), consent.check(command, restoreRisk)); err != nil {
				return err
			}
			running, err := flags.open(command)
			if err != nil {
				return err
			}

			options.Confirm = func(from string, names []string) error {
				return consent.ask(command, fmt.Sprintf("This replaces the data of %s with %s. %s", strings.Join(names, ", "), from, restoreRisk))
			}
			result, err := running.Backups().Restore(command.Context(), options)
			if err != nil {
				return err
			}
			if flags.asJSON {
				return printJSON(command, result)
			}
			_, err = fmt.Fprintf(command.OutOrStdout(), "Restored %s on %s. Revocations in force: %d.\n",
				result.From, strings.Join(result.ControlPlanes, ", "), result.Revoked)
			printNotes(command, result.Notes)
			return err
		},
	}
	flags.add(command)
	consent.add(command)
	command.Flags().StringVar(&options.Backup, "backup", "", "restore the automatic backup with that `NAME`, or latest, in place of a FILE")
	command.Flags().StringSliceVar(&options.Without, "without", nil, "go on without the control plane `NAME`, which is lost")
	command.Flags().DurationVar(&options.Timeout, "timeout", 15*time.Minute, "how long to wait for the control planes to serve again")
	return command
}

func checkRestoreSource(options admin.RestoreOptions) error {
	_, isBackupName := backup.Parse(options.Backup)
	_, fileIsBackupName := backup.Parse(options.File)
	switch {
	case (options.File == "") == (options.Backup == ""):
		return usageErrorf("say what to restore: give either a FILE, or --backup latest")
	case (options.File == admin.LatestBackup || fileIsBackupName) && !fileio.Exists(options.File):
		return usageErrorf("there is no file %s: for the cluster's own backup, write --backup %[1]s", options.File)
	case options.Backup != "" && options.Backup != admin.LatestBackup && !isBackupName:
		return usageErrorf("--backup takes latest, or a whole name from 'imgbuild cluster backups'; a file needs no flag")
	}
	return nil
}

func snapshotNote(snapshot admin.Snapshot) string {
	if snapshot.Encrypted {
		return "The Secrets in the file are encrypted, and a restore needs secrets/encryption.key. All other objects can be read, so keep it out of git."
	}
	return "The file holds every Secret of the cluster: keep it as safe as secrets/, and out of git."
}
