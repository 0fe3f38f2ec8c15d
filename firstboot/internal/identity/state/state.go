// Package state is what the agent remembers from one boot to the next. It holds no secret.
package state

import (
	"errors"
	"io/fs"
	"net/netip"
	"path/filepath"

	"imgbuild/firstboot/internal/host/hardware"
	"imgbuild/internal/sys/fileio"
	"imgbuild/internal/sys/jsonfile"
	"imgbuild/internal/text/problem"
	"imgbuild/pkg/nodeconfig"
)

// Path is the state file.
const Path = "/var/lib/imgbuild/state.json"

// version changes only when a reader that skips the new fields would go wrong.
const version = 1

// State never says whether the node has joined: only a certificate that works does.
type State struct {
	Version int `json:"version"`
	// Machine is the hardware that this disk belongs to.
	Machine hardware.ID `json:"machine"`
	Identity
	// CAPins are the pins of the cluster that the node has joined.
	CAPins []string `json:"caPins,omitempty"`
	// Endpoint is the HOST:PORT of that cluster's API, if the cluster runs imgbuild-controller.
	Endpoint string `json:"endpoint,omitempty"`
	// Reset says that an operator has freed the node from the cluster that its image names.
	Reset bool `json:"reset,omitempty"`
	// NextEndpoint is where that API is about to move, or has moved.
	NextEndpoint string `json:"nextEndpoint,omitempty"`
	// Network is what a stick or the node's row has put in place of the config's.
	Network *nodeconfig.Network `json:"network,omitempty"`
	// SetAside lists the identities that this disk had on other hardware, oldest first.
	SetAside []SetAside `json:"setAside,omitempty"`
}

// Identity is the part of the state that a copy of the disk must not share.
type Identity struct {
	Name string `json:"name,omitempty"`
	// NameFixed is set once Name is enrolled or in a certificate. Until then a stick may change it.
	NameFixed bool `json:"nameFixed,omitempty"`
	// Founding is the founding that the node belongs to. It is empty while the cluster names none.
	Founding string `json:"founding,omitempty"`
	// Stick is the last node.toml, which outlives the stick.
	Stick Profile `json:"stick,omitzero"`
	// Revoked keeps the kubelet from starting until the node is let back.
	Revoked bool `json:"revoked,omitempty"`
	Row     Row  `json:"row,omitzero"`
}

// Row is what the cluster's inventory says about a node, and the node needs before it can ask.
type Row struct {
	Taints  []nodeconfig.Taint `json:"taints,omitempty"`
	Address netip.Prefix       `json:"address,omitzero"`
	// Others are held beside Address while the site is renumbered.
	Others []netip.Prefix `json:"others,omitempty"`
}

// Profile is what a stick says about a node.
type Profile struct {
	Name   string             `json:"name,omitempty"`
	Labels map[string]string  `json:"labels,omitempty"`
	Taints []nodeconfig.Taint `json:"taints,omitempty"`
	// Network is kept in the network's own files.
	Network *nodeconfig.Network `json:"-"`
}

// SetAside is an identity whose files were renamed.
type SetAside struct {
	Identity
	// Suffix was added to the name of each file.
	Suffix string `json:"suffix"`
	// Step is the move under way, which the next boot finishes after a power cut.
	Step Step `json:"step,omitempty"`
}

// Step is a move of an identity's files. Empty means that none is under way.
type Step string

// The steps. Restoring an identity is Clearing, then Restoring.
const (
	SettingAside Step = "setting-aside"
	Clearing     Step = "clearing"
	Restoring    Step = "restoring"
)

// Load reads the state under root. On the first boot it is empty.
func Load(root string) (*State, error) {
	var state State
	switch err := jsonfile.Read(filepath.Join(root, Path), &state); {
	case errors.Is(err, fs.ErrNotExist):
		return &State{Version: version}, nil
	case err != nil:
		return nil, problem.Errorf("%w", err).WithRemedy("move it away, and a joined node carries on with its certificate")
	}
	if state.Version != version {
		return nil, problem.Errorf("%s has format version %d and this release reads version %d", Path, state.Version, version).
			WithRemedy("boot the release that wrote it")
	}
	return &state, nil
}

// Save writes the state, if it has changed.
func (s *State) Save(root string) error {
	return fileio.KeepJSON(filepath.Join(root, Path), s, 0o600)
}
