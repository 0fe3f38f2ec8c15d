package identity

import (
	"crypto"
	"crypto/ed25519"
	"errors"
	"io/fs"
	"os"
	"path/filepath"

	"imgbuild/internal/api/enrol"
	"imgbuild/internal/sys/atomicfile"
	"imgbuild/internal/sys/fileio"
	"imgbuild/internal/text/problem"
)

// DeviceKeyPath holds the key by which a cluster knows this machine again.
const DeviceKeyPath = "/var/lib/imgbuild/device.key"

// DeviceKey returns the machine's key, which on a sealed machine is in the TPM.
func (n *Node) DeviceKey() (crypto.Signer, error) {
	if n.Sealed == nil {
		return fileKey(n.Root)
	}
	return n.keyInTPM()
}

// fileKey returns the key at DeviceKeyPath. A new one is on the disk before it is returned, or a
// power cut would leave the node's name with a key that nobody has.
func fileKey(root string) (ed25519.PrivateKey, error) {
	path := filepath.Join(root, DeviceKeyPath)
	text, err := os.ReadFile(path)
	if err == nil {
		key, err := enrol.ParseKey(text)
		if err != nil {
			return nil, problem.Errorf("%s is damaged (%w)", DeviceKeyPath, err).WithRemedy("move it away, and run 'imgbuild nodes readmit' for this node")
		}
		return key, nil
	} else if !errors.Is(err, fs.ErrNotExist) {
		return nil, err
	}
	_, key, err := ed25519.GenerateKey(nil)
	if err != nil {
		return nil, err
	}
	if _, err := fileio.Keep(path, enrol.EncodeKey(key), 0o600); err != nil {
		return nil, err
	}
	// On the first boot the folder is new too.
	return key, atomicfile.Sync(filepath.Dir(filepath.Dir(path)))
}

// FleetKey returns the key that the image brought, or nil if there is none.
func FleetKey(root string) (ed25519.PrivateKey, error) {
	text, err := os.ReadFile(filepath.Join(root, enrol.FleetKeyPath))
	if errors.Is(err, fs.ErrNotExist) {
		return nil, nil
	} else if err != nil {
		return nil, err
	}
	key, err := enrol.ParseKey(text)
	if err != nil {
		return nil, problem.Errorf("%w", err).WithRemedy("approve this machine with 'imgbuild nodes approve', or build its image again")
	}
	return key, nil
}
