package clusterdir

import (
	"path/filepath"

	"imgbuild/internal/api/clusterstate"
	"imgbuild/internal/sys/atomicfile"
	"imgbuild/internal/sys/jsonfile"
	"imgbuild/internal/text/problem"
	"imgbuild/internal/text/textfile"
)

// maxRevocationsSize is well above what fits into the API's copy, which is not indented.
const maxRevocationsSize = 8 << 20

// Revocations returns the directory's copy of the ledger, which may be empty.
func (c *Cluster) Revocations() (clusterstate.Revocations, error) {
	empty := clusterstate.Revocations{Version: clusterstate.Version}
	path := filepath.Join(c.dir, revocationsFile)
	if absent(path) {
		return empty, nil
	}
	text, err := textfile.Read(path, maxRevocationsSize)
	if err != nil {
		return empty, err
	}
	ledger, err := clusterstate.Decode[clusterstate.Revocations](string(text))
	if err != nil {
		return empty, problem.Problem{File: path, Cause: err.Error(), Remedy: "only imgbuild should write this file; restore it from git"}
	}
	return empty.Merge(ledger), nil
}

// SaveRevocations merges a ledger into the directory's, so that no entry is ever lost. It
// writes nothing if that adds nothing.
func (c *Cluster) SaveRevocations(ledger clusterstate.Revocations) error {
	unlock, err := c.lock()
	if err != nil {
		return err
	}
	defer unlock()
	saved, err := c.Revocations()
	if err != nil {
		return err
	}
	merged := saved.Merge(ledger)
	if clusterstate.Encode(merged) == clusterstate.Encode(saved) {
		return nil
	}
	return jsonfile.Write(atomicfile.Follow(filepath.Join(c.dir, revocationsFile)), merged, 0o644)
}
