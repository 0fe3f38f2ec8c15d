package clusterdir

import (
	"encoding/json"
	"errors"
	"maps"
	"path/filepath"

	"imgbuild/internal/sys/fileio"
	"imgbuild/internal/text/problem"
	"imgbuild/internal/text/textfile"
)

// recoveryCodesFile is in secretsDir, beside the key that opens the codes, so that commands which update it leave git's files alone.
const recoveryCodesFile = "recovery-codes.json"

const recoveryCodesVersion = 1

type recoveryCodes struct {
	Version int `json:"version"`
	// Nodes has a code for each name.
	Nodes map[string]string `json:"nodes"`
}

// RecoveryCodes returns the last code that was seen of each sealed node.
func (c Sealing) RecoveryCodes() (map[string]string, error) {
	path, file := filepath.Join(c.dir, secretsDir, recoveryCodesFile), recoveryCodes{recoveryCodesVersion, map[string]string{}}
	if absent(path) {
		return file.Nodes, nil
	}
	text, err := textfile.Read(path, maxFileSize)
	if err != nil {
		return nil, err
	}
	if json.Unmarshal(text, &file) != nil || file.Version != recoveryCodesVersion || file.Nodes == nil {
		return nil, problem.Errorf("%s is damaged, or from a later imgbuild", path).WithRemedy("move it away, and 'imgbuild cluster status' writes it anew")
	}
	return file.Nodes, nil
}

// AddRecoveryCodes does nothing in a checkout without secrets/.
func (c Sealing) AddRecoveryCodes(codes map[string]string) error {
	if !c.hasSecret("") {
		return nil
	}
	unlock, err := c.lock()
	if err != nil {
		return err
	}
	defer unlock()
	known, err := c.RecoveryCodes()
	if err != nil {
		return err
	}
	maps.Copy(known, codes)
	path := filepath.Join(c.dir, secretsDir, recoveryCodesFile)
	return errors.Join(fileio.KeepJSON(path, recoveryCodes{recoveryCodesVersion, known}, 0o600), c.HandOver(path))
}
