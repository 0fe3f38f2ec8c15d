package cli

import (
	"cmp"
	"fmt"
	"slices"
	"time"

	"github.com/spf13/cobra"
	"github.com/spf13/pflag"

	"imgbuild/internal/api/release"
	"imgbuild/pkg/internal/progress"
	"imgbuild/pkg/internal/stick/writer"
	"imgbuild/pkg/nodeconfig"
)

type stickOptions struct {
	api        apiFlags
	consent    consent
	ttl        time.Duration
	node       writer.Node
	release    releaseStick
	sealingKey string
	asJSON     bool
}

func newStickCommand() *cobra.Command {
	var options stickOptions
	command := &cobra.Command{
		Use:   "write FOLDER|DEVICE|FILE.img",
		Short: "Make a stick that lets a machine join, or upgrades it",
		Long: "Make a stick with a new token, and with the node's name, labels and network if you give them.\n" +
			"With --release, the stick carries that release's deltas in place of a token, and no cluster is asked.\n" +
			"A folder, such as a mounted stick, keeps its other files. A device is erased.",
		Example: "  imgbuild stick write /media/stick --cluster shop --ttl 7d\n" +
			"  imgbuild stick write /media/stick --cluster shop --release latest\n" +
			"  sudo imgbuild stick write /dev/sdb --cluster shop --name till-3 --address 192.168.1.33/24 --gateway 192.168.1.1",
		Args: cobra.ExactArgs(1),
		RunE: func(command *cobra.Command, args []string) error { return options.run(command, args[0]) },
	}
	options.api.add(command)
	options.consent.add(command)
	options.release.add(command)
	addForceFlag(command)
	addSealingKeyFlag(command, &options.sealingKey)
	flags := command.Flags()
	addTTLFlag(flags, &options.ttl, "stick")
	flags.StringVar(&options.node.Name, "name", "", "the node's `NAME`; the stick then admits that one machine, and has the network of its inventory row")
	flags.StringArrayVar(&options.node.Labels, "label", nil, "label the node with `KEY=VALUE` (repeatable)")
	flags.StringArrayVar(&options.node.Taints, "taint", nil, "taint the node with `KEY[=VALUE]:EFFECT` (repeatable)")
	flags.StringVar(&options.node.Network.Address, "address", "", "a static address, as `CIDR` (default: DHCP)")
	flags.StringVar(&options.node.Network.Gateway, "gateway", "", "the `IP` of the static address's gateway")
	flags.StringSliceVar(&options.node.Network.DNS, "dns", nil, "the `IP` of a name server (repeatable)")
	flags.StringVar(&options.node.Network.Interface, "interface", "", "the `NAME` or MAC of the interface to use (default: the first with a link)")
	flags.IntVar(&options.node.Network.VLAN, "vlan", 0, "the `ID` of the VLAN to tag traffic with")
	flags.StringSliceVar(&options.node.Network.Bond, "bond", nil, "the `INTERFACES` to bond, by name or MAC, or all")
	flags.StringVar(&options.node.Network.BondMode, "bond-mode", "", "the bond's `MODE`, such as 802.3ad (default active-backup)")
	flags.BoolVar(&options.asJSON, "json", false, "print the result as JSON")
	return newGroup("stick", "Write sticks that join or upgrade a machine, and read their answers", command, newStickSignCommand(), newStickReadCommand())
}

func (o *stickOptions) run(command *cobra.Command, path string) error {
	if err := cmp.Or(checkStickFlags(command), checkTTL(o.ttl)); err != nil {
		return err
	}
	if command.Flags().Changed("release") {
		return o.writeRelease(command, path)
	}
	dir, _, err := o.api.resolve()
	if err != nil {
		return err
	}
	profile, err := o.node.Profile(dir)
	if err != nil {
		return err
	}
	cluster, err := o.api.connect()
	if err != nil {
		return err
	}
	target := o.stick(command, path)
	if o.sealingKey != "" || cluster.directory != nil && cluster.directory.Sealing().HasSealingKey() {
		key, err := findSealingKey(o.sealingKey, dir)
		if err != nil {
			return err
		}
		target.SigningKey = key.Settings
	}
	token, tokenName, err := target.WriteJoin(command.Context(), cluster.api, cluster.admin(command), profile, o.ttl)
	if err != nil {
		return err
	}
	if o.asJSON {
		return printJSON(command, tokenResult{ID: token.ID, Name: profile.Name, Server: token.Server, Expires: token.Expires, File: path})
	}
	_, err = fmt.Fprintf(command.OutOrStdout(), "%s admits %s to %s and %s.\n", path, cmp.Or(tokenName, "nodes"), token.Server, expiry(token.Expires))
	return err
}

func (o *stickOptions) stick(command *cobra.Command, path string) writer.Stick {
	return writer.Stick{Path: path, Force: isForced(command), Display: progress.New(command.ErrOrStderr()),
		Confirm: func(risk string) error { return o.consent.get(command, risk) }}
}

// releaseStick holds the flags of a stick that carries a release, and no token.
type releaseStick struct {
	sequence   int
	repo, role string
	whole      bool
}

var releaseStickFlags = []string{"release", "repo", "role", "whole"}

func (r *releaseStick) add(command *cobra.Command) {
	flags := command.Flags()
	flags.Var(releaseNumber{&r.sequence}, "release", "write the release with that `NUMBER`, or latest, in place of a token")
	addRepoFlag(command, &r.repo, "DIR|URL")
	flags.StringVar(&r.role, "role", "", "carry the release of one `ROLE` alone")
	flags.BoolVar(&r.whole, "whole", false, "carry all of the release's files too, for nodes that no delta fits")
}

// checkStickFlags refuses those that would have no effect on the kind of stick.
func checkStickFlags(command *cobra.Command) (err error) {
	withRelease := command.Flags().Changed("release")
	command.Flags().Visit(func(flag *pflag.Flag) {
		switch ours := slices.Contains(releaseStickFlags, flag.Name); {
		case slices.Contains([]string{"cluster", "yes", "force", "json"}, flag.Name):
		case ours && !withRelease:
			err = usageErrorf("--%s goes with --release", flag.Name)
		case !ours && withRelease:
			err = usageErrorf("--%s is for a join stick, and --release writes no token: for both, write to the mounted stick twice", flag.Name)
		}
	})
	return err
}

type releaseStickResult struct {
	File     string            `json:"file"`
	Releases []release.Release `json:"releases"`
}

func (o *stickOptions) writeRelease(command *cobra.Command, path string) (err error) {
	var role nodeconfig.Role
	if o.release.role != "" {
		if role, err = parseRole(o.release.role); err != nil {
			return err
		}
	}
	source, err := parseRepo(o.release.repo, clusterDirOr(o.api.dir))
	if err != nil {
		return err
	}
	releases, err := o.stick(command, path).WriteRelease(command.Context(), source, o.release.sequence, role, o.release.whole)
	if err != nil {
		return err
	}
	if o.asJSON {
		return printJSON(command, releaseStickResult{path, releases})
	}
	index, err := source.Index(command.Context())
	fmt.Fprintf(command.ErrOrStderr(), "A node that %s is plugged into checks it, drains itself and reboots. Control planes go first, one at a time.\n", path)
	return cmp.Or(err, printReleases(command, releases, index))
}
