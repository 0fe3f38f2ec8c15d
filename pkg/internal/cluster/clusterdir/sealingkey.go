package clusterdir

import (
	"path/filepath"
	"strings"

	"imgbuild/internal/text/problem"
	"imgbuild/internal/text/textfile"
	"imgbuild/pkg/internal/image/sealingkey"
)

// Sealing is what the directory keeps for sealed machines: their key, and their recovery codes.
type Sealing struct{ *Cluster }

// Sealing returns the part of the directory that is for sealed machines.
func (c *Cluster) Sealing() Sealing { return Sealing{c} }

// HasSealingKey is false for a checkout without secrets/, and for a directory that an earlier release made.
func (c Sealing) HasSealingKey() bool { return c.hasSecret(sealingKeyFile) }

// SealingKey returns the key of the cluster's sealed images.
func (c Sealing) SealingKey() (*sealingkey.Key, error) {
	path, err := c.secretPath(sealingKeyFile)
	if err != nil {
		return nil, err
	}
	idPath := filepath.Join(c.dir, sealingKeyIDFile)
	switch {
	case absent(path) && absent(idPath):
		return nil, problem.Errorf("%s has no sealing key", c.dir).WithRemedy("make one with 'imgbuild release keygen --cluster'")
	case absent(path):
		return nil, problem.Errorf("%s does not exist", path).
			WithRemedy("%s; if no machine is sealed, delete %s and run 'imgbuild release keygen --cluster'", restoreRemedy, idPath)
	}
	key, err := sealingkey.Read(path)
	if err != nil || absent(idPath) {
		return key, err
	}
	id, err := textfile.Read(idPath, maxFileSize)
	if err == nil && strings.TrimSpace(string(id)) != key.ID() {
		err = problem.Problem{File: path, Cause: "it is the sealing key " + key.ID() + ", and " + idPath + " names another", Remedy: restoreRemedy}
	}
	return key, err
}

// checkSealingKey passes a directory that has never had one.
func (c Sealing) checkSealingKey() error {
	if !c.HasSealingKey() && absent(filepath.Join(c.dir, sealingKeyIDFile)) {
		return nil
	}
	_, err := c.SealingKey()
	return err
}

// NewSealingKey makes the directory's key, and returns where it is. It replaces none.
func (c Sealing) NewSealingKey() (key *sealingkey.Key, path string, err error) {
	if path, err = c.secretPath(sealingKeyFile); err != nil {
		return nil, "", err
	}
	unlock, err := c.lock()
	if err != nil {
		return nil, "", err
	}
	defer unlock()
	if err := c.checkSealingKey(); err != nil {
		return nil, "", err
	}
	if !absent(path) {
		return nil, "", problem.Errorf("%s already exists, and sealed machines boot nothing else", path).WithRemedy("to make a further one, give -o FILE")
	}
	if key, err = sealingkey.New(c.NodeConfig().Name); err != nil {
		return nil, "", err
	}
	if err := c.write(File{Path: path, Data: key.Encode(), Mode: 0o600}); err != nil {
		return nil, "", err
	}
	return key, path, c.write(File{Path: filepath.Join(c.dir, sealingKeyIDFile), Data: []byte(key.ID() + "\n"), Mode: 0o644})
}
