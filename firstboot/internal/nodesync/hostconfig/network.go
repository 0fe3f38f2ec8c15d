package hostconfig

import (
	"bytes"
	"cmp"
	"context"
	"errors"
	"fmt"
	"io/fs"
	"maps"
	"net/netip"
	"os"
	"reflect"
	"slices"

	"imgbuild/internal/osimage/distro"
	"imgbuild/internal/osimage/netconf"
	"imgbuild/pkg/nodeconfig"
)

// networkChange is what a trial does to the network.
type networkChange struct {
	// network is nil if the files of the machine's network stay as they are.
	network *nodeconfig.Network
	former  nodeconfig.Network
	// nameServers is nil if those files stay as they are.
	nameServers map[string][]byte
	// moves says that a worker takes address in place of the one that it holds.
	moves   bool
	address netip.Prefix
	// witnesses have answered before the change.
	witnesses []netip.Addr
}

func (c networkChange) isEmpty() bool { return c.network == nil && c.nameServers == nil && !c.moves }

// undo is all that a networkChange replaces.
type undo struct {
	// Files has nil for one that did not exist.
	Files   map[string][]byte   `json:"files,omitempty"`
	Network *nodeconfig.Network `json:"network,omitempty"`
	Address netip.Prefix        `json:"address,omitzero"`
	// Links are the bond and the VLAN that the change has made.
	Links []string `json:"links,omitempty"`
}

func (k *Keeper) facts() distro.Facts { return distro.Of(k.Node.Image.Distro) }

// isBare holds for a row with at most an address. The agent holds that beside any others, and needs no file for it.
func isBare(row nodeconfig.Network) bool {
	row.Address = ""
	return netconf.IsDefault(row) && row.Gateway == ""
}

func (k *Keeper) planNetwork(ctx context.Context, wanted Settings, way Way) (c networkChange, _ error) {
	good, saved := k.record.Good, k.Node.State
	c.former, c.address = *cmp.Or(saved.Network, &k.Node.Config.Network), wanted.Address
	c.moves = !k.Node.IsControlPlane() && saved.Row.Address != wanted.Address
	before := cmp.Or(good.Address, saved.Row.Address)
	leavesFiles := before.IsValid() && before != wanted.Address && c.former.Address == before.String()
	if leavesFiles {
		good.Network.Address = c.former.Address
	}
	next := netconf.Overlay(netconf.Without(c.former, good.Network), wanted.Network)
	if (!isBare(good.Network) || !isBare(wanted.Network) || leavesFiles) && !reflect.DeepEqual(next, c.former) {
		if own := k.usersFile(); own != "" {
			return c, fmt.Errorf("its row sets its network, and so does your own %s", own)
		}
		if _, problems := netconf.Check(next); len(problems) > 0 {
			return c, fmt.Errorf("its row does not fit the network that its image has: %w", problems)
		}
		c.network = &next
	}
	servers := wanted.DNS
	if len(wanted.Network.DNS) > 0 {
		servers = nil
	}
	files := netconf.NameServerFiles(k.Node.Root, k.facts(), servers)
	if !maps.EqualFunc(files, k.readFiles(slices.Collect(maps.Keys(files))), bytes.Equal) {
		c.nameServers = files
	}
	if (c.moves || c.network != nil) && wanted.Address.IsValid() && k.Lines.Answers(ctx, wanted.Address.Addr()) {
		return c, fmt.Errorf("another machine has the address %s", wanted.Address.Addr())
	}
	if c.network != nil && k.Node.IsControlPlane() && !way.Moving {
		c.witnesses = k.Lines.Neighbours(way.Pods)
	}
	return c, nil
}

// usersFile returns a file by which the user has set the network up in place of imgbuild, or "".
func (k *Keeper) usersFile() string {
	files := netconf.FilesIn(k.Node.Root)
	if len(files) == 0 || slices.ContainsFunc(files, func(path string) bool { return slices.Contains(netconf.Paths, path) }) {
		return ""
	}
	return files[0]
}

func (k *Keeper) readFiles(paths []string) map[string][]byte {
	files := map[string][]byte{}
	for _, path := range paths {
		files[path], _ = os.ReadFile(k.path(path)) // Most do not exist.
	}
	return files
}

func (k *Keeper) changeNetwork(ctx context.Context, c networkChange, way Way) error {
	if c.isEmpty() {
		return nil
	}
	saved := k.Node.State
	paths := slices.Collect(maps.Keys(c.nameServers))
	back := &undo{Network: saved.Network, Address: saved.Row.Address}
	var oldLinks []string
	if c.network != nil {
		paths = append(paths, netconf.Paths...)
		if c.network.VLAN != c.former.VLAN || c.network.BondMode != c.former.BondMode || !slices.Equal(c.network.Bond, c.former.Bond) {
			oldLinks, back.Links = netconf.VirtualLinks(c.former), netconf.VirtualLinks(*c.network)
		}
	}
	back.Files, k.record.Undo = k.readFiles(paths), back
	if err := cmp.Or(k.save(), k.writeFiles(c.nameServers)); err != nil {
		return err
	}
	if c.network != nil {
		if _, err := netconf.Write(k.Node.Root, k.facts(), *c.network, func() string { return netconf.FirstLink(ctx) }); err != nil {
			return err
		}
	}
	if len(paths) > 0 {
		if err := k.reload(ctx, oldLinks); err != nil {
			return err
		}
	}
	if c.moves {
		saved.Row.Address = c.address
		return way.TakeAddress(ctx)
	}
	return nil
}

// undoNetwork leaves it to the agent's next step to hold a worker's former address.
func (k *Keeper) undoNetwork(ctx context.Context) error {
	back := k.record.Undo
	if back == nil {
		return nil
	}
	k.Node.State.Network, k.Node.State.Row.Address = back.Network, back.Address
	saveErr := k.Node.Save() // On a full disk, the old network must still come back.
	err := errors.Join(saveErr, k.writeFiles(back.Files))
	if len(back.Files) > 0 {
		err = errors.Join(err, k.reload(ctx, back.Links))
	}
	return err
}

func (k *Keeper) writeFiles(files map[string][]byte) (err error) {
	for path, text := range files {
		mode := fs.FileMode(0o644)
		if netconf.IsKeyfile(path) {
			mode = 0o600
		}
		_, failure := k.keepFile(path, text, mode)
		err = errors.Join(err, failure)
	}
	return err
}

// reload first deletes links that no longer fit their files, which networkd would leave as they are.
func (k *Keeper) reload(ctx context.Context, stale []string) error {
	for _, name := range stale {
		_, _ = k.Run(ctx, "ip", "link", "delete", name) // It may never have been made.
	}
	command := netconf.Reload(k.Node.Root, k.facts())
	_, err := k.Run(ctx, command[0], command[1:]...)
	return err
}
