package identity

import (
	"crypto/rand"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"syscall"

	"imgbuild/firstboot/internal/host/hardware"
	"imgbuild/firstboot/internal/identity/state"
	"imgbuild/firstboot/internal/kubelet"
	"imgbuild/internal/osimage/machinefiles"
	"imgbuild/internal/osimage/netconf"
	"imgbuild/internal/sys/atomicfile"
	"imgbuild/internal/sys/fileio"
)

const machineIDPath = "/etc/machine-id"

// ErrNothingSetAside means that the disk has never run on other hardware.
var ErrNothingSetAside = errors.New("no identity was set aside on this disk, so there is nothing to restore")

// identityPaths make a machine the node that it is. The manifests go first: without them
// no etcd starts.
var identityPaths = slices.Concat([]string{
	kubelet.ManifestDir, kubelet.KubeconfigPath, kubelet.CertDir, kubelet.BootstrapPath, DeviceKeyPath, tpmKeyPath, HostnamePath, machineIDPath,
	"/var/lib/dbus/machine-id", // systemd would take the old ID back from here
	"/etc/ssh/ssh_host_rsa_key", "/etc/ssh/ssh_host_rsa_key.pub",
	"/etc/ssh/ssh_host_ecdsa_key", "/etc/ssh/ssh_host_ecdsa_key.pub",
	"/etc/ssh/ssh_host_ed25519_key", "/etc/ssh/ssh_host_ed25519_key.pub",
}, netconf.Paths, machinefiles.Paths())

// Claim ties the disk to this machine. If it belonged to another, its identity is set
// aside. moved reports that files changed which the running system has already read.
func Claim(root string, s *state.State, machine hardware.ID) (moved bool, err error) {
	if s.Machine.SameMachine(machine) {
		s.Machine = merge(s.Machine, machine)
	} else {
		s.SetAside = append(s.SetAside, state.SetAside{Identity: s.Identity, Suffix: newSuffix(), Step: state.SettingAside})
		s.Identity, s.Machine = state.Identity{}, machine
	}
	// The intent is saved before any file moves.
	if err := s.Save(root); err != nil {
		return false, err
	}
	return finishMoves(root, s)
}

// Restore gives this machine the identity that was last set aside, as after a change of
// mainboard. The files of the identity that it has now are renamed in their turn.
func Restore(root string, s *state.State, machine hardware.ID) error {
	if _, err := finishMoves(root, s); err != nil {
		return err
	}
	if len(s.SetAside) == 0 {
		return ErrNothingSetAside
	}
	s.Machine, s.SetAside[len(s.SetAside)-1].Step = machine, state.Clearing
	if err := s.Save(root); err != nil {
		return err
	}
	_, err := finishMoves(root, s)
	return err
}

// newSuffix is random so that it never meets the files of an earlier move.
func newSuffix() string { return ".aside-" + strings.ToLower(rand.Text()[:8]) }

// merge remembers interfaces that are absent now, so that a slow driver changes nothing.
func merge(known, seen hardware.ID) hardware.ID {
	for _, mac := range known.MACs {
		if !slices.Contains(seen.MACs, mac) {
			seen.MACs = append(seen.MACs, mac)
		}
	}
	return seen
}

func finishMoves(root string, s *state.State) (moved bool, err error) {
	for len(s.SetAside) > 0 {
		last := &s.SetAside[len(s.SetAside)-1]
		switch last.Step {
		case state.SettingAside:
			err = moveAll(root, "", last.Suffix)
			last.Step = ""
		case state.Clearing:
			err = moveAll(root, "", last.Suffix+"-successor")
			last.Step = state.Restoring
		case state.Restoring:
			err = moveAll(root, last.Suffix, "")
			s.Identity, s.SetAside = last.Identity, s.SetAside[:len(s.SetAside)-1]
		default:
			return moved, nil
		}
		if err != nil {
			return moved, err
		}
		// An empty file has systemd make an ID. A missing one would also rerun its presets.
		if !fileio.Exists(root, machineIDPath) {
			if _, err := fileio.Keep(filepath.Join(root, machineIDPath), nil, 0o444); err != nil {
				return moved, err
			}
		}
		if err := s.Save(root); err != nil {
			return moved, err
		}
		moved = true
	}
	return moved, nil
}

// moveAll renames within each folder, because /etc and /var are separate mounts. It never
// replaces a file, so it can be repeated.
func moveAll(root, fromSuffix, toSuffix string) error {
	for _, path := range identityPaths {
		from, to := filepath.Join(root, path+fromSuffix), filepath.Join(root, path+toSuffix)
		if toSuffix == "" && fileio.Exists(from) {
			removeIfEmpty(to)
		}
		if !fileio.Exists(from) || fileio.Exists(to) {
			continue
		}
		err := os.Rename(from, to)
		if path == machineIDPath && errors.Is(err, syscall.EBUSY) {
			continue // A mount point: systemd made this ID for the current boot.
		}
		if err == nil {
			err = atomicfile.Sync(filepath.Dir(to))
		}
		if err != nil {
			return fmt.Errorf("cannot rename %s: %w", path, err)
		}
	}
	return nil
}

// removeIfEmpty clears away the blank machine ID and the folders that a boot provides.
func removeIfEmpty(path string) {
	if info, err := os.Lstat(path); err == nil && (info.IsDir() || info.Size() == 0) {
		_ = os.Remove(path) // It fails on a folder that holds anything.
	}
}
