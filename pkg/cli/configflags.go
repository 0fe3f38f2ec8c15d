package cli

import (
	"errors"
	"os"
	"strings"

	"github.com/spf13/cobra"

	"imgbuild/pkg/internal/image/personalize"
)

// addConfigFlags adds the flags that personalise an image.
func addConfigFlags(command *cobra.Command) *personalize.Options {
	opts := &personalize.Options{}
	flags := command.Flags()
	flags.StringVar(&opts.Cluster, "cluster", os.Getenv("IMGBUILD_CLUSTER"), "the cluster's `DIR`, from 'imgbuild cluster init' (or set IMGBUILD_CLUSTER)")
	flags.StringVar(&opts.JoinURL, "join-url", "", "the `URL` from which the node fetches its bootstrap kubeconfig")
	flags.StringVar(&opts.Name, "name", "", "the node's `NAME` (default: the node chooses)")
	flags.StringVar(&opts.Address, "address", "", "a static address, as `CIDR` (default: DHCP)")
	flags.StringVar(&opts.Gateway, "gateway", "", "the `IP` of the static address's gateway")
	flags.StringSliceVar(&opts.DNS, "dns", nil, "the `IP` of a name server, in place of those from DHCP (repeatable)")
	addSharedConfigFlags(command, opts)

	// These fail only for a flag that does not exist.
	_ = command.MarkFlagDirname("cluster")
	for _, name := range []string{"label", "join-url", "name", "address", "gateway", "dns"} {
		_ = command.RegisterFlagCompletionFunc(name, cobra.NoFileCompletions)
	}
	return opts
}

// addSharedConfigFlags adds the config flags that hold for any number of machines.
func addSharedConfigFlags(command *cobra.Command, opts *personalize.Options) {
	flags := command.Flags()
	flags.Var(configFiles{&opts.Configs}, "butane", "merge a Butane `FILE` (repeatable; a later file overrides an earlier one)")
	flags.Var(configFiles{&opts.Configs}, "ignition", "merge an Ignition `FILE` (repeatable, in one order with --butane)")
	addFilesDirFlag(command, &opts.FilesDir)
	flags.StringArrayVar(&opts.Labels, "label", nil, "label the node with `KEY=VALUE` (repeatable)")
	flags.StringArrayVar(&opts.SSHKeys, "ssh-key", nil, "let the public keys in `FILE` log in as root (repeatable)")
	flags.StringArrayVar(&opts.ReleaseKeys, "release-key", nil, "take upgrades that are signed with the public keys in `FILE`, beside the cluster's (repeatable)")
	addSealingKeyFlag(command, &opts.SealingKey)
	flags.StringVar(&opts.InstallTo, "install-to", "", "install unattended to the disk that `SELECTOR` picks, such as 'bus=nvme,size>=100G' or any; none runs live")
	flags.BoolVar(&opts.Wipe, "wipe", false, "let the installation erase a disk that holds other data")
	_ = command.RegisterFlagCompletionFunc("install-to", cobra.NoFileCompletions)
}

func addSealingKeyFlag(command *cobra.Command, file *string) {
	command.Flags().StringVar(file, "sealing-key", "", "the `FILE` of the key for sealed machines (default: the cluster's)")
}

func addFilesDirFlag(command *cobra.Command, dir *string) {
	command.Flags().StringVar(dir, "files-dir", "", "the `DIR` at which the local includes of Butane files start (default: each file's own folder)")
	_ = command.MarkFlagDirname("files-dir") // It fails only for a flag that does not exist.
}

// configFiles lets two flags add to one list, which keeps their order on the command line.
type configFiles struct{ paths *[]string }

func (f configFiles) Set(path string) error {
	if path == "" {
		return errors.New("name a file")
	}
	*f.paths = append(*f.paths, path)
	return nil
}

func (f configFiles) String() string { return strings.Join(*f.paths, ",") }

// Type ends in "Array" so that completion offers the flag more than once.
func (f configFiles) Type() string { return "stringArray" }
