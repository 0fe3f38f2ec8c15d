package cli

import (
	"crypto/ed25519"
	"fmt"

	"github.com/spf13/cobra"

	"imgbuild/internal/api/release"
	"imgbuild/pkg/internal/cluster/clusterdir"
	"imgbuild/pkg/internal/output"
	"imgbuild/pkg/internal/upgrade/publish"
)

type keygenResult struct {
	ID   string `json:"id"`
	File string `json:"file"`
}

func newReleaseKeygenCommand() *cobra.Command {
	var dir, file string
	var asJSON bool
	command := &cobra.Command{
		Use:   "keygen --cluster DIR | -o FILE",
		Short: "Make a key that signs releases",
		Long: "Make a key that signs releases. 'imgbuild cluster init' makes one too.\n" +
			"A node takes releases from the keys that its image was given, with --cluster or --release-key.\n" +
			"To replace the key of running nodes, use 'imgbuild release rotate-key'.",
		Args: cobra.NoArgs,
	}
	addClusterDirFlag(command, &dir)
	command.Flags().StringVarP(&file, "output", "o", "", "write the key to `FILE`, and its public half to FILE.pub")
	command.Flags().BoolVar(&asJSON, "json", false, "print the result as JSON")
	addForceFlag(command)
	command.RunE = func(command *cobra.Command, _ []string) (err error) {
		if dir != "" && file != "" {
			return usageErrorf("the key goes to one place: give --cluster DIR or -o FILE, not both")
		}
		var public ed25519.PublicKey
		path, flag := file, "--release-key "+shellWord(file+publish.PublicSuffix)
		dir = clusterDirOr(dir)
		if file != "" {
			public, err = writeReleaseKey(command, file)
		} else if dir == "" {
			return usageErrorf("say where the key goes: give --cluster DIR or -o FILE")
		} else if opened, openErr := clusterdir.Open(dir); openErr != nil {
			return openErr
		} else {
			public, path, err = opened.NewReleaseKey()
			flag = "--cluster " + shellWord(dir)
		}
		if err != nil {
			return err
		}
		if asJSON {
			return printJSON(command, keygenResult{release.KeyID(public), path})
		}
		fmt.Fprintf(command.ErrOrStderr(), "Back it up, and keep it secret: whoever has it can replace the OS of your nodes.\n"+
			"Images that are built with %s trust it. Nodes that are running already do not.\n", flag)
		_, err = fmt.Fprintf(command.OutOrStdout(), "Made the release key %s in %s\n", release.KeyID(public), path)
		return err
	}
	return command
}

func writeReleaseKey(command *cobra.Command, path string) (ed25519.PublicKey, error) {
	private := output.Output{Path: path, Content: output.Content{Kind: output.Key}, Force: isForced(command)}
	public := private
	public.Path, public.Public = path+publish.PublicSuffix, true
	if err := output.PrepareAll(private, public); err != nil {
		return nil, err
	}
	return publish.NewKey(path)
}
