package clusterdir

import (
	"path/filepath"

	"imgbuild/internal/api/clusterkeys"
	"imgbuild/internal/api/clustertls"
	"imgbuild/internal/api/envelope"
	"imgbuild/internal/api/memberapi"
	"imgbuild/internal/sys/atomicfile"
)

// keyringFile is in secretsDir.
const keyringFile = "encryption.key"

// HasCAKey reports whether this checkout has the secrets, and not only an admin's kubeconfig.
func (c *Cluster) HasCAKey() bool {
	return !absent(filepath.Join(c.dir, secretsDir, clusterAuthority.stem+".key"))
}

// Keyring returns the keys that encrypt Secrets. It is empty in a checkout without secrets, and in a directory of an
// earlier release until 'cluster apply'.
func (c *Cluster) Keyring() (clusterkeys.Keyring, error) {
	return clusterkeys.ReadKeyring(filepath.Join(c.dir, secretsDir, keyringFile))
}

// SaveKeyring adds the keys of next to the directory's, and encrypts as next does. It returns the result.
func (c *Cluster) SaveKeyring(next clusterkeys.Keyring) (clusterkeys.Keyring, error) {
	path, err := c.secretPath(keyringFile)
	if err != nil {
		return next, err
	}
	unlock, err := c.lock()
	if err != nil {
		return next, err
	}
	defer unlock()
	saved, err := c.Keyring()
	if err != nil {
		return next, err
	}
	next = next.WithKeysOf(saved)
	if next.Summary().Equal(saved.Summary()) {
		return next, nil
	}
	return next, c.write(File{Path: path, Data: next.Encode(), Mode: 0o600})
}

// write replaces a file of the directory, or what it links to.
func (c *Cluster) write(file File) error {
	path := atomicfile.Follow(file.Path)
	if err := atomicfile.Write(path, file.Data, file.Mode); err != nil {
		return err
	}
	return c.HandOver(path)
}

// KeyHolder returns a client that proves to the control planes that it has the CA key.
func (c *Cluster) KeyHolder() (*memberapi.Client, error) { return c.keyHolder(c.Join().CAPins) }

// KeyHolderForFormerCAs is KeyHolder for a control plane that has missed a rotation. Whoever has a former CA's key can
// pose as one.
func (c *Cluster) KeyHolderForFormerCAs() (*memberapi.Client, error) {
	return c.keyHolder(c.Join().AllPins())
}

func (c *Cluster) keyHolder(pins []string) (*memberapi.Client, error) {
	authority, err := c.Authority()
	if err != nil {
		return nil, err
	}
	own, err := authority.Issue(adminUser, clustertls.ControlPlanes)
	return memberapi.NewClient(own, pins), err
}

// Authority returns the cluster's CA with its key.
func (c *Cluster) Authority() (*clustertls.Authority, error) {
	stem, err := c.secretPath(clusterAuthority.stem)
	if err != nil {
		return nil, err
	}
	ca, err := readKeyPair(stem)
	if err != nil {
		return nil, err
	}
	return clustertls.NewAuthority(ca.cert, ca.key, c.history...), nil
}

// EnvelopeKeys returns those that the directory shares with its control planes, for one purpose.
func (c *Cluster) EnvelopeKeys(purpose string) (envelope.Keys, error) {
	authority, err := c.Authority()
	if err != nil {
		return envelope.Keys{}, err
	}
	keyring, err := c.Keyring()
	if err != nil {
		return envelope.Keys{}, err
	}
	return envelope.KeysOf(purpose, authority, keyring)
}
