// Package revocationfile reads and writes a control plane's copies of the revocations, which are outside etcd.
package revocationfile

import (
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"

	"github.com/gofrs/flock"

	"imgbuild/internal/api/clusterstate"
	"imgbuild/internal/sys/atomicfile"
)

// Read returns the ledger in one file. A missing file is an empty ledger.
func Read(path string) (clusterstate.Revocations, error) {
	text, err := os.ReadFile(path)
	if errors.Is(err, fs.ErrNotExist) {
		return clusterstate.Revocations{}, nil
	} else if err != nil {
		return clusterstate.Revocations{}, err
	}
	ledger, err := clusterstate.Decode[clusterstate.Revocations](string(text))
	if err != nil {
		const remedy = "move it away, as the cluster directory and the other control planes have copies"
		return clusterstate.Revocations{}, fmt.Errorf("%s: %w: %s", path, err, remedy)
	}
	return ledger, nil
}

// ReadAll returns the revocations of the image and those made since, for the machine under root.
func ReadAll(root string) (clusterstate.Revocations, error) {
	seed, seedErr := Read(filepath.Join(root, clusterstate.RevocationsSeedPath))
	own, ownErr := Read(filepath.Join(root, clusterstate.RevocationsPath))
	return seed.Merge(own), errors.Join(seedErr, ownErr)
}

// Add merges more into the file at path, and returns the result. The agent and the controller
// both call it, so it holds a lock.
func Add(path string, more clusterstate.Revocations) (clusterstate.Revocations, error) {
	if err := os.MkdirAll(filepath.Dir(path), 0o700); err != nil {
		return more, err
	}
	lock := flock.New(path + ".lock")
	if err := lock.Lock(); err != nil {
		return more, fmt.Errorf("cannot lock %s: %w", path, err)
	}
	defer lock.Close()

	known, err := Read(path)
	if err != nil {
		return more, err
	}
	merged := known.Merge(more)
	text := clusterstate.Encode(merged)
	if text == clusterstate.Encode(known) {
		return merged, nil
	}
	return merged, atomicfile.Write(path, []byte(text+"\n"), 0o600)
}
