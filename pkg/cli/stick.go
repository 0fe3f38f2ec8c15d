package cli

import (
	"cmp"
	"fmt"
	"maps"
	"slices"
	"time"

	"github.com/spf13/cobra"
	"github.com/spf13/pflag"

	"imgbuild/internal/api/release"
	"imgbuild/pkg/internal/cluster/clusterdir"
	"imgbuild/pkg/internal/image/sealingkey"
	"imgbuild/pkg/internal/progress"
	"imgbuild/pkg/internal/stick/writer"
	"imgbuild/pkg/nodeconfig"
)

type stickOptions struct {
	api                    apiFlags
	consent                consent
	ttl                    time.Duration
	node                   writer.Node
	release                releaseStick
	edits                  writer.Edits
	withEdits, reportsOnly bool
	sealingKey             string
	asJSON                 bool
}

func newStickCommand() *cobra.Command {
	var options stickOptions
	command := &cobra.Command{
		Use:   "write FOLDER|DEVICE|FILE.img",
		Short: "Make a stick that lets a machine join, upgrades it, or carries edits",
		Long: "Make a stick with a new token, and with the node's name, labels and network if you give them.\n" +
			"With --release, the stick carries that release's deltas in place of a token.\n" +
			"With --edits, it carries the cluster directory and its container images. With --reports, it only collects diagnoses.\n" +
			"Those three ask no cluster.\n" +
			"A folder, such as a mounted stick, keeps its other files. A device is erased.",
		Example: "  imgbuild stick write /media/stick --cluster shop --ttl 7d\n" +
			"  imgbuild stick write /media/stick --cluster shop --release latest\n" +
			"  imgbuild stick write /media/stick --cluster shop --edits\n" +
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
	flags.Lookup("ttl").Usage += ", and --edits and --reports last 30d without it"
	flags.BoolVar(&options.withEdits, "edits", false, "write the cluster directory's edits, in place of a token")
	flags.StringVar(&options.edits.Blueprint, "blueprint", "", "with --edits, take container images as the blueprint `FILE` says")
	flags.Var(archFlag{&options.edits.Arch}, "arch", "with --edits, take container images only for `ARCH`: amd64 or arm64 (default: both)")
	flags.BoolVar(&options.edits.NoImages, "no-images", false, "with --edits, carry no container images")
	flags.BoolVar(&options.edits.KeepRemoved, "keep-removed", false, "with --edits, leave in the cluster what has left the directory")
	flags.BoolVar(&options.reportsOnly, "reports", false, "write a stick that only collects diagnoses")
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
	return newGroup("stick", "Write sticks that join or upgrade a machine or carry edits, and read their answers", command, newStickSignCommand(), newStickReadCommand())
}

func (o *stickOptions) run(command *cobra.Command, path string) error {
	if err := cmp.Or(checkStickFlags(command), checkTTL(o.ttl)); err != nil {
		return err
	}
	switch {
	case command.Flags().Changed("release"):
		return o.writeRelease(command, path)
	case o.withEdits || o.reportsOnly:
		return o.writeOffline(command, path)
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
	target, err := o.signedStick(command, path, cluster.directory)
	if err != nil {
		return err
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

// signedStick is for sealed machines too, if there is a sealing key. directory may be nil.
func (o *stickOptions) signedStick(command *cobra.Command, path string, directory *clusterdir.Cluster) (target writer.Stick, err error) {
	target = o.stick(command, path)
	var key *sealingkey.Key
	switch {
	case o.sealingKey != "":
		key, err = sealingkey.Read(o.sealingKey)
	case directory != nil && directory.Sealing().HasSealingKey():
		key, err = directory.Sealing().SealingKey()
	}
	if key != nil {
		target.SigningKey = key.Settings
	}
	return target, err
}

// releaseStick holds the flags of a stick that carries a release, and no token.
type releaseStick struct {
	sequence   int
	repo, role string
	whole      bool
}

func (r *releaseStick) add(command *cobra.Command) {
	flags := command.Flags()
	flags.Var(releaseNumber{&r.sequence}, "release", "write the release with that `NUMBER`, or latest, in place of a token")
	addRepoFlag(command, &r.repo, "DIR|URL")
	flags.StringVar(&r.role, "role", "", "carry the release of one `ROLE` alone")
	flags.BoolVar(&r.whole, "whole", false, "carry all of the release's files too, for nodes that no delta fits")
}

// stickKinds has the flags of each kind of stick but a join stick, by the flag that chooses it.
var stickKinds = map[string][]string{
	"release": {"repo", "role", "whole"},
	"edits":   {"arch", "blueprint", "no-images", "keep-removed", "ttl", "sealing-key"},
	"reports": {"ttl", "sealing-key"},
}

// checkStickFlags refuses those that would have no effect on the kind of stick.
func checkStickFlags(command *cobra.Command) (err error) {
	kinds := slices.Sorted(maps.Keys(stickKinds))
	chosen := slices.DeleteFunc(slices.Clone(kinds), func(kind string) bool { return !command.Flags().Changed(kind) })
	if len(chosen) > 1 {
		return usageErrorf("--%s and --%s write different sticks: for both, write to the mounted stick twice", chosen[0], chosen[1])
	}
	kind := cmp.Or(chosen...)
	command.Flags().Visit(func(flag *pflag.Flag) {
		owner := slices.IndexFunc(kinds, func(other string) bool { return slices.Contains(stickKinds[other], flag.Name) })
		switch isForJoin := owner < 0 || slices.Contains(stickKinds["reports"], flag.Name); {
		case slices.Contains(append([]string{"cluster", "yes", "force", "json", kind}, stickKinds[kind]...), flag.Name):
		case !isForJoin:
			err = usageErrorf("--%s goes with --%s", flag.Name, kinds[owner])
		case kind != "":
			err = usageErrorf("--%s is for a join stick, and --%s writes no token: for both, write to the mounted stick twice", flag.Name, kind)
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
