// Package hostconfig puts the cluster's settings for a node's OS in force: SSH keys, sysctls, time servers, name
// servers and the network of its row. It tries them first, and goes back if they cut the node off.
package hostconfig

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io/fs"
	"maps"
	"net/netip"
	"path/filepath"

	"imgbuild/firstboot/internal/identity"
	"imgbuild/internal/api/clusterspec"
	"imgbuild/internal/osimage/netconf"
	"imgbuild/internal/sys/fileio"
	"imgbuild/internal/sys/jsonfile"
	"imgbuild/pkg/nodeconfig"
)

const (
	// Path is the record's file.
	Path    = "/var/lib/imgbuild/host.json"
	version = 1
	// maxTrials is how often a trial may be cut short: the settings may be what stops the machine.
	maxTrials = 2
	header    = "# imgbuild-firstboot writes this file from cluster.toml.\n"
)

// Settings is all that a node has from its cluster.
type Settings struct {
	clusterspec.Host
	Network nodeconfig.Network `json:"network,omitzero"`
	Address netip.Prefix       `json:"address,omitzero"`
}

type record struct {
	Version int `json:"version"`
	// Good are the settings in force outside a trial.
	Good Settings `json:"good,omitzero"`
	// Order is the last one that was tried. Passed and Reason are both zero if no trial has come to an end.
	Order  string `json:"order,omitempty"`
	Trials int    `json:"trials,omitempty"`
	Passed bool   `json:"passed,omitempty"`
	Reason string `json:"reason,omitempty"`
	// Originals has the value that each sysctl had before the cluster set it.
	Originals map[string]string `json:"originals,omitempty"`
	// Undo is set during a trial of the network, so that the next start ends one that a power cut has left.
	Undo *undo `json:"undo,omitempty"`
}

// Runner runs a program, and returns its output.
type Runner = func(ctx context.Context, program string, args ...string) (string, error)

// Keeper is for the agent's loop only.
type Keeper struct {
	Node *identity.Node
	Run  Runner
	// Lines checks the network.
	Lines Lines

	record record
}

// Start reads the record, and puts the good settings back in force.
func (k *Keeper) Start(ctx context.Context) error {
	k.record = record{}
	if err := jsonfile.Read(k.path(Path), &k.record); errors.Is(err, fs.ErrNotExist) {
		return nil
	} else if err != nil || k.record.Version != version {
		k.record = record{}
		return fmt.Errorf("%s is damaged or not of format version %d, so the settings are tried anew", Path, version)
	}
	return k.goBack(ctx)
}

// Forget takes away all that is the cluster's, but the network. The node must reboot.
func (k *Keeper) Forget(ctx context.Context) error {
	k.record = record{}
	nameServers := netconf.NameServerFiles(k.Node.Root, k.facts(), nil)
	return errors.Join(k.KeepKeys(nil), k.keepSysctlFile(), k.setTimeServers(ctx, nil), k.writeFiles(nameServers), fileio.Remove(k.path(Path)))
}

func (k *Keeper) path(name string) string { return filepath.Join(k.Node.Root, name) }

func (k *Keeper) save() error {
	k.record.Version = version
	return fileio.KeepJSON(k.path(Path), k.record, 0o600)
}

// HasDealtWith reports whether Follow has nothing to try for an order.
func (k *Keeper) HasDealtWith(order string) bool {
	return k.record.Order == order && (k.record.Passed || k.record.Reason != "")
}

// Follow tries the settings of an order once, and returns why they are not in force.
func (k *Keeper) Follow(ctx context.Context, order string, wanted Settings, way Way) error {
	r := &k.record
	if r.Order != order {
		r.Order, r.Trials, r.Passed, r.Reason = order, 0, false, ""
	}
	if !k.HasDealtWith(order) && r.Trials >= maxTrials {
		r.Reason = fmt.Sprintf("the machine or its agent stopped in each of %d trials", maxTrials)
	}
	if !k.HasDealtWith(order) {
		if err := k.try(ctx, wanted, way); err != nil {
			return err
		}
	}
	if r.Reason != "" {
		return fmt.Errorf("they were rolled back, so correct them and run 'imgbuild cluster apply': %s", r.Reason)
	}
	return nil
}

// try records the verdict. Its error is one that kept it from coming to that.
func (k *Keeper) try(ctx context.Context, wanted Settings, way Way) error {
	r := &k.record
	r.Trials++
	k.noteOriginals(wanted.Sysctl)
	if err := k.save(); err != nil {
		r.Trials--
		return err
	}
	network, fault := k.change(ctx, wanted, way)
	if ctx.Err() != nil {
		return ctx.Err()
	}
	if fault != nil {
		r.Reason = fault.Error()
		k.Node.Report.Say("Settings: going back, as " + r.Reason)
		return k.goBack(ctx)
	}
	r.Good, r.Passed, r.Undo = wanted, true, nil
	if network != nil {
		k.Node.State.Network = network
	}
	// In this order, a power cut leaves the Undo, which takes the state back too.
	if err := k.Node.Save(); err != nil {
		return err
	}
	if err := k.save(); err != nil {
		return err
	}
	return k.keepSysctlFile()
}

// change returns the machine's whole network, if it has changed that.
func (k *Keeper) change(ctx context.Context, wanted Settings, way Way) (*nodeconfig.Network, error) {
	good := k.record.Good
	next, err := k.planNetwork(ctx, wanted, way)
	if err != nil {
		return nil, err
	}
	if err := cmp.Or(k.setSysctls(wanted.Sysctl), k.setTimeServers(ctx, wanted.NTP)); err != nil {
		return nil, err
	}
	if next.isEmpty() && maps.Equal(good.Sysctl, wanted.Sysctl) {
		return nil, nil
	}
	k.Node.Report.Say("Settings: trying those of the cluster")
	if err := k.changeNetwork(ctx, next, way); err != nil {
		return nil, err
	}
	return next.network, k.awaitReach(ctx, next, way)
}

// goBack can be repeated.
func (k *Keeper) goBack(ctx context.Context) error {
	good := k.record.Good
	err := k.undoNetwork(ctx)
	if err == nil {
		k.record.Undo = nil
		err = errors.Join(k.setSysctls(good.Sysctl), k.keepSysctlFile(), k.setTimeServers(ctx, good.NTP))
	}
	saveErr := k.save() // The verdict holds, however far this has come.
	return errors.Join(err, saveErr)
}

// keepFile removes the file if text is nil.
func (k *Keeper) keepFile(name string, text []byte, mode fs.FileMode) (changed bool, err error) {
	if text == nil {
		return fileio.Exists(k.path(name)), fileio.Remove(k.path(name))
	}
	return fileio.Keep(k.path(name), text, mode)
}
