package cli

import (
	"cmp"
	"fmt"
	"strings"
	"time"

	"github.com/spf13/cobra"

	"imgbuild/internal/api/joinfile"
	"imgbuild/internal/osimage/netconf"
	"imgbuild/internal/text/problem"
	"imgbuild/pkg/internal/cluster/admin"
	"imgbuild/pkg/internal/cluster/client"
	"imgbuild/pkg/internal/cluster/inventory"
	"imgbuild/pkg/internal/image/personalize"
	"imgbuild/pkg/internal/input/field"
	"imgbuild/pkg/internal/stick"
	"imgbuild/pkg/nodeconfig"
)

type stickOptions struct {
	api            apiFlags
	consent        consent
	ttl            time.Duration
	name           string
	labels, taints []string
	network        nodeconfig.Network
	release        releaseStick
	asJSON         bool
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
	flags := command.Flags()
	addTTLFlag(flags, &options.ttl, "stick")
	flags.StringVar(&options.name, "name", "", "the node's `NAME`; the stick then admits that one machine, and has the network of its inventory row")
	flags.StringArrayVar(&options.labels, "label", nil, "label the node with `KEY=VALUE` (repeatable)")
	flags.StringArrayVar(&options.taints, "taint", nil, "taint the node with `KEY[=VALUE]:EFFECT` (repeatable)")
	flags.StringVar(&options.network.Address, "address", "", "a static address, as `CIDR` (default: DHCP)")
	flags.StringVar(&options.network.Gateway, "gateway", "", "the `IP` of the static address's gateway")
	flags.StringSliceVar(&options.network.DNS, "dns", nil, "the `IP` of a name server (repeatable)")
	flags.StringVar(&options.network.Interface, "interface", "", "the `NAME` or MAC of the interface to use (default: the first with a link)")
	flags.IntVar(&options.network.VLAN, "vlan", 0, "the `ID` of the VLAN to tag traffic with")
	flags.StringSliceVar(&options.network.Bond, "bond", nil, "the `INTERFACES` to bond, by name or MAC, or all")
	flags.StringVar(&options.network.BondMode, "bond-mode", "", "the bond's `MODE`, such as 802.3ad (default active-backup)")
	flags.BoolVar(&options.asJSON, "json", false, "print the result as JSON")
	return newGroup("stick", "Write sticks that join or upgrade a machine, and read their answers", command, newStickReadCommand())
}

func (o *stickOptions) run(command *cobra.Command, path string) error {
	if err := cmp.Or(checkStickFlags(command), checkTTL(o.ttl)); err != nil {
		return err
	}
	if command.Flags().Changed("release") {
		return o.writeRelease(command, path)
	}
	dir, kubeconfigs, err := o.api.resolve()
	if err != nil {
		return err
	}
	profile, err := o.profile(dir)
	if err != nil {
		return err
	}
	api, directory, err := o.api.connect(dir, kubeconfigs)
	if err != nil {
		return err
	}
	write, discard, err := openStick(command, path, o.consent, api.CAPins())
	if err != nil {
		return err
	}
	defer discard()
	// A stock cluster knows no tokens for one name.
	tokenName := ""
	if running := admin.New(api, directory, command.ErrOrStderr()); profile.Name != "" && running.Managed(command.Context()) {
		tokenName = profile.Name
		if err := running.CheckTokenName(command.Context(), tokenName); err != nil {
			return err
		}
	}
	token, err := issueToken(command.Context(), api, o.ttl, tokenName, func(token client.Token) error {
		return write(stick.Content{Credential: token.Kubeconfig, Profile: profile})
	})
	if err != nil {
		return err
	}
	if o.asJSON {
		return printJSON(command, tokenResult{ID: token.ID, Name: profile.Name, Server: token.Server, Expires: token.Expires, File: path})
	}
	_, err = fmt.Fprintf(command.OutOrStdout(), "%s admits %s to %s and %s.\n", path, cmp.Or(tokenName, "nodes"), token.Server, expiry(token.Expires))
	return err
}

func (o *stickOptions) profile(clusterDir string) (joinfile.Profile, error) {
	var problems problem.List
	checked, err := personalize.Load(personalize.Options{Name: o.name, Labels: o.labels})
	if err != nil {
		return joinfile.Profile{}, err
	}
	profile, network := joinfile.Profile{Name: checked.Flags().Name, Labels: checked.Flags().Labels}, o.network
	for _, text := range o.taints {
		taint, err := field.Taint(text)
		if err != nil {
			problems.Add(problem.At("", 0, "--taint", err))
		}
		profile.Taints = append(profile.Taints, strings.TrimSuffix(taint.Key+"="+taint.Value, "=")+":"+taint.Effect)
	}
	if clusterDir != "" && profile.Name != "" {
		row, found, err := inventory.Named(clusterDir, profile.Name)
		if problems.Add(err); found {
			network = netconf.Overlay(row.OwnNetwork(), network)
		}
	}
	network, faults := netconf.Check(network)
	for _, fault := range faults {
		fault.Field = "--" + strings.ReplaceAll(fault.Field, "_", "-")
		problems.Add(fault)
	}
	if !netconf.IsDefault(network) {
		profile.Network = new(joinfile.Network(network))
	}
	return profile, problems.Err()
}
