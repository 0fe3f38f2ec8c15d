// Package cni provides the CNI programs, and the bridge network of an imgbuild cluster.
package cni

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"maps"
	"os"
	"path/filepath"
	"slices"

	"imgbuild/internal/osimage/bootlayout"
	"imgbuild/internal/sys/atomicfile"
	"imgbuild/internal/sys/fileio"
	"imgbuild/internal/sys/filesum"
	"imgbuild/pkg/nodeconfig"
)

const (
	binDir     = "/opt/cni/bin"
	recordPath = "/var/lib/imgbuild/cni.json"
)

// record tells the agent's copies from an add-on's programs of the same name.
type record struct {
	Version int `json:"version"`
	// Digests has the SHA-256 of each copy. While one is being replaced it has the old and
	// the new, so that either is recognised after a power cut.
	Digests map[string][]string `json:"digests"`
}

// SyncPrograms keeps /opt/cni/bin in step with the OS. It replaces or removes only files
// that it has put there itself.
func SyncPrograms(root string) error {
	source, target := filepath.Join(root, nodeconfig.CNIDir), filepath.Join(root, binDir)
	shipped, err := shippedDigests(root)
	if err == nil {
		err = os.MkdirAll(target, 0o755)
	}
	if err != nil {
		return fmt.Errorf("cannot fill %s: %w", binDir, err)
	}
	ours := loadRecord(root)
	for name, digest := range shipped {
		if !slices.Contains(ours[name], digest) {
			ours[name] = append(ours[name], digest)
		}
	}
	if err := saveRecord(root, ours); err != nil {
		return err
	}
	for _, name := range slices.Sorted(maps.Keys(ours)) {
		path := filepath.Join(target, name)
		current, _ := filesum.OfFile(context.Background(), path)
		switch {
		case current == shipped[name], fileio.Exists(path) && !slices.Contains(ours[name], current):
		case shipped[name] == "":
			err = fileio.Remove(path)
		default:
			// A link would not do: an add-on's installer writes through it, into the read-only /usr.
			err = atomicfile.Copy(path, filepath.Join(source, name), 0o755)
		}
		if err != nil {
			return fmt.Errorf("cannot fill %s: %w", binDir, err)
		}
		ours[name] = []string{shipped[name]}
		if shipped[name] == "" {
			delete(ours, name)
		}
	}
	return saveRecord(root, ours)
}

// loadRecord takes a record that it cannot read as empty, which overwrites nothing.
func loadRecord(root string) map[string][]string {
	var saved record
	if json.Unmarshal([]byte(fileio.Text(root, recordPath)), &saved) != nil || saved.Version != 1 || saved.Digests == nil {
		return map[string][]string{}
	}
	return saved.Digests
}

func saveRecord(root string, digests map[string][]string) error {
	return fileio.KeepJSON(filepath.Join(root, recordPath), record{Version: 1, Digests: digests}, 0o600)
}

// shippedDigests works them out on a base that lists none.
func shippedDigests(root string) (map[string]string, error) {
	var listed map[string]string
	if json.Unmarshal([]byte(fileio.Text(root, bootlayout.CNIDigests)), &listed) == nil {
		return listed, nil
	}
	dir := filepath.Join(root, nodeconfig.CNIDir)
	entries, err := os.ReadDir(dir)
	digests := map[string]string{}
	for _, entry := range entries {
		if !entry.IsDir() {
			digest, digestErr := filesum.OfFile(context.Background(), filepath.Join(dir, entry.Name()))
			digests[entry.Name()], err = digest, errors.Join(err, digestErr)
		}
	}
	return digests, err
}
