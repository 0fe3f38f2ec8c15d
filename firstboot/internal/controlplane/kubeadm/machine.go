// Package kubeadm makes a control plane's certificates and static pods, with the phases of
// "kubeadm init" and a config that it generates.
//
// The files come in parts, and a part is stamped with what it was made from once it is safely
// on disk. One without the right stamp is made again from its start. That is all that a power
// cut needs, and it leaves alone what a change does not affect. It never writes a CA.
package kubeadm

import (
	"encoding/json"
	"errors"
	"path/filepath"
	"slices"

	"imgbuild/firstboot/internal/kubelet"
	"imgbuild/internal/sys/atomicfile"
	"imgbuild/internal/sys/fileio"
)

const (
	kubernetesDir = "/etc/kubernetes"
	pkiDir        = kubernetesDir + "/pki"
	// bundleDir is below pkiDir, which the pods already see.
	bundleDir = pkiDir + "/extra-ca"
	// configPath holds the latest config, for kubeadm's other commands. Removing it has
	// everything made again at the next boot.
	configPath = kubernetesDir + "/kubeadm.yaml"
	stampsPath = kubernetesDir + "/imgbuild-stamps.json"

	stampsVersion = 1
)

// Machine is the files of one control plane.
type Machine struct {
	root    string
	stamps  stamps
	stopped bool
}

type stamps struct {
	Version int               `json:"version"`
	Parts   map[string]string `json:"parts"`
}

// part is some files below kubernetesDir, and a digest of all that they follow from.
type part struct {
	name, inputs string
	files        []string
}

// Open fails unless the machine under root has the cluster's keys.
func Open(root string) (*Machine, error) {
	m := &Machine{root: root}
	if err := m.checkAuthorities(); err != nil {
		return nil, err
	}
	// The kubelet's credential changes after it is stamped, and without a sync.
	_, identityErr := kubelet.LoadIdentity(root)
	err := json.Unmarshal([]byte(fileio.Text(m.path(stampsPath))), &m.stamps)
	if err != nil || identityErr != nil || m.stamps.Version != stampsVersion || m.stamps.Parts == nil || !fileio.Exists(m.path(configPath)) {
		m.stamps = stamps{stampsVersion, map[string]string{}}
	}
	return m, nil
}

func (m *Machine) path(parts ...string) string {
	return filepath.Join(slices.Insert(parts, 0, m.root)...)
}

func (m *Machine) has(p part) bool {
	return m.stamps.Parts[p.name] == p.inputs &&
		!slices.ContainsFunc(p.files, func(file string) bool { return !fileio.Exists(m.path(kubernetesDir, file)) })
}

// remake starts by removing the files: kubeadm refuses to replace one that is half written
// or made for another address.
func (m *Machine) remake(settings Settings, p part, write func() error) error {
	if err := m.remove(p); err != nil {
		return err
	}
	if err := write(); err != nil {
		return err
	}
	for _, name := range p.files { // kubeadm syncs nothing
		path := m.path(kubernetesDir, name)
		if err := errors.Join(atomicfile.Sync(path), atomicfile.Sync(filepath.Dir(path))); err != nil {
			return err
		}
	}
	if _, err := fileio.Keep(m.path(configPath), settings.config().text(), 0o644); err != nil {
		return err
	}
	return m.stamp(p)
}

func (m *Machine) remove(p part) error {
	if err := m.stamp(part{name: p.name}); err != nil {
		return err
	}
	for _, name := range p.files {
		if err := fileio.Remove(m.path(kubernetesDir, name)); err != nil {
			return err
		}
	}
	return nil
}

func (m *Machine) stamp(p part) error {
	m.stamps.Parts[p.name] = p.inputs
	return fileio.KeepJSON(m.path(stampsPath), m.stamps, 0o644)
}
