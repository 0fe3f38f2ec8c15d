package cli

import (
	"cmp"
	"fmt"
	"path/filepath"

	"github.com/spf13/cobra"

	"imgbuild/internal/api/release"
	"imgbuild/internal/sys/atomicfile"
	"imgbuild/internal/sys/fileio"
	"imgbuild/pkg/internal/cluster/clusterdir"
	"imgbuild/pkg/internal/image/sealingkey"
	"imgbuild/pkg/internal/output"
	"imgbuild/pkg/internal/upgrade/publish"
)

// keygenResult has the keys that were made.
type keygenResult struct {
	ID             string `json:"id"`
	File           string `json:"file"`
	SealingKeyID   string `json:"sealingKeyID,omitempty"`
	SealingKeyFile string `json:"sealingKeyFile,omitempty"`
}

func newReleaseKeygenCommand() *cobra.Command {
	var dir, file string
	var asJSON bool
	command := &cobra.Command{
		Use:   "keygen --cluster DIR | -o FILE",
		Short: "Make the keys that sign releases and sealed images",
		Long: "Make a key that signs releases, and a sealing key for 'imgbuild build --sealed'. 'imgbuild cluster init' makes both too.\n" +
			"A cluster directory gets those that it lacks.\n" +
			"A node takes releases from the keys that its image was given, with --cluster or --release-key.\n" +
			"To replace the key of running nodes, use 'imgbuild release rotate-key'.",
		Args: cobra.NoArgs,
	}
	addClusterDirFlag(command, &dir)
	command.Flags().StringVarP(&file, "output", "o", "", "write the release key to `FILE`, its public half to FILE.pub, and the sealing key to FILE"+sealingkey.Suffix)
	command.Flags().BoolVar(&asJSON, "json", false, "print the result as JSON")
	addForceFlag(command)
	command.RunE = func(command *cobra.Command, _ []string) (err error) {
		var made keygenResult
		flag := "--release-key " + shellWord(file+publish.PublicSuffix)
		switch {
		case dir != "" && file != "":
			return usageErrorf("the key goes to one place: give --cluster DIR or -o FILE, not both")
		case file != "":
			made, err = writeKeyFiles(command, file)
		case clusterDirOr(dir) == "":
			return usageErrorf("say where the key goes: give --cluster DIR or -o FILE")
		default:
			made, err = makeClusterKeys(clusterDirOr(dir))
			flag = "--cluster " + shellWord(clusterDirOr(dir))
		}
		if err != nil {
			return err
		}
		if asJSON {
			return printJSON(command, made)
		}
		if made.ID != "" {
			fmt.Fprintf(command.OutOrStdout(), "Made the release key %s in %s\n", made.ID, made.File)
			fmt.Fprintf(command.ErrOrStderr(), "Back it up, and keep it secret: whoever has it can replace the OS of your nodes.\n"+
				"Images that are built with %s trust it. Nodes that are running already do not.\n", flag)
		}
		if made.SealingKeyID != "" {
			fmt.Fprintf(command.OutOrStdout(), "Made the sealing key %s in %s\n", made.SealingKeyID, made.SealingKeyFile)
			fmt.Fprintln(command.ErrOrStderr(), "Back it up, and keep it secret: it opens the disks of sealed machines, and they boot nothing without it.")
		}
		return nil
	}
	return command
}

func makeClusterKeys(dir string) (made keygenResult, err error) {
	opened, err := clusterdir.Open(dir)
	if err != nil {
		return made, err
	}
	if _, err := opened.Sealing().SealingKey(); err != nil && opened.Sealing().HasSealingKey() {
		return made, err
	}
	// With both keys there, this fails and says so.
	if _, lacking := opened.ReleaseKeyPath(); lacking != nil || opened.Sealing().HasSealingKey() {
		public, path, err := opened.NewReleaseKey()
		if err != nil {
			return made, err
		}
		made.ID, made.File = release.KeyID(public), path
	}
	if opened.Sealing().HasSealingKey() {
		return made, nil
	}
	key, path, err := opened.Sealing().NewSealingKey()
	if err != nil {
		return made, err
	}
	made.SealingKeyID, made.SealingKeyFile = key.ID(), path
	return made, nil
}

// writeKeyFiles keeps a sealing key that is there, even with --force: disks may depend on it.
func writeKeyFiles(command *cobra.Command, path string) (made keygenResult, err error) {
	private := output.Output{Path: path, Content: output.Content{Kind: output.Key}, Force: isForced(command)}
	public, forSealing := private, private
	public.Path, public.Public, forSealing.Path = path+publish.PublicSuffix, true, path+sealingkey.Suffix
	if err := output.PrepareAll(private, public); err != nil {
		return made, err
	}
	releaseKey, err := publish.NewKey(path)
	if err != nil {
		return made, err
	}
	made.ID, made.File = release.KeyID(releaseKey), path
	if fileio.Exists(forSealing.Path) {
		return made, nil
	}
	key, err := sealingkey.New(filepath.Base(path))
	if err := cmp.Or(err, forSealing.Prepare()); err != nil {
		return made, err
	}
	made.SealingKeyID, made.SealingKeyFile = key.ID(), forSealing.Path
	return made, atomicfile.Write(forSealing.Path, key.Encode(), 0o600)
}
