package identity

import (
	"bytes"
	"crypto/rand"
	"errors"
	"io/fs"
	"path/filepath"

	"imgbuild/firstboot/internal/host/hardware"
	"imgbuild/internal/api/clusterspec"
	"imgbuild/internal/api/enrol"
	"imgbuild/internal/sys/atomicfile"
	"imgbuild/internal/sys/fileio"
	"imgbuild/internal/sys/jsonfile"
	"imgbuild/internal/sys/tpm"
	"imgbuild/internal/text/problem"
)

// tpmKeyPath takes the place of DeviceKeyPath on a sealed machine. It is of no use without that machine's TPM.
const tpmKeyPath = "/var/lib/imgbuild/device-key.json"

type storedTPMKey struct {
	Version int    `json:"version"`
	Seed    []byte `json:"seed"`
	// EndorsementKey is kept because some TPMs take half a minute to derive it. It holds for as long as the
	// TPM makes the same PublicArea of the seed.
	PublicArea     []byte `json:"publicArea"`
	EndorsementKey []byte `json:"endorsementKey"`
}

// tpmKey implements enrol.TPMKey.
type tpmKey struct {
	*tpm.Key
	endorsementKey []byte
}

func (k *tpmKey) EndorsementKey() []byte { return k.endorsementKey }

func (n *Node) keyInTPM() (*tpmKey, error) {
	if n.tpmKey != nil {
		return n.tpmKey, nil
	}
	path, stored := filepath.Join(n.Root, tpmKeyPath), storedTPMKey{Version: 1, Seed: make([]byte, tpm.SeedSize)}
	rand.Read(stored.Seed)
	if err := jsonfile.Read(path, &stored); err != nil && !errors.Is(err, fs.ErrNotExist) {
		return nil, problem.Errorf("%w", err).WithRemedy("move it away, and run 'imgbuild nodes readmit' for this node")
	}
	key, err := tpm.Machine.Key(stored.Seed)
	if err == nil && !bytes.Equal(key.PublicArea(), stored.PublicArea) {
		stored.PublicArea = key.PublicArea()
		stored.EndorsementKey, err = tpm.Machine.EndorsementKey()
	}
	if err != nil {
		return nil, problem.Errorf("%w", err).WithRemedy("check the TPM in the firmware's settings")
	}
	id, err := enrol.EndorsementID(stored.EndorsementKey)
	// As with a key in a file, it is on the disk before a cluster hears of it.
	if err := errors.Join(err, fileio.KeepJSON(path, stored, 0o600), atomicfile.Sync(filepath.Dir(filepath.Dir(path)))); err != nil {
		return nil, err
	}
	n.Report.Say("TPM: its ID for the inventory is " + id)
	n.tpmKey = &tpmKey{key, stored.EndorsementKey}
	return n.tpmKey, nil
}

// Hardware returns what a control plane finds its row by.
func (n *Node) Hardware() clusterspec.Hardware {
	id := hardware.ReadID(n.Root)
	found := clusterspec.Hardware{UUID: id.UUID, Serial: id.Serial, MACs: id.MACs}
	if n.Sealed == nil {
		return found
	}
	key, err := n.keyInTPM()
	if err == nil {
		found.TPM, err = enrol.EndorsementID(key.endorsementKey)
	}
	n.Report.Notice("TPM", err)
	return found
}
