// Package containerdconf merges containerd's config with its drop-ins, key by key. The "imports"
// of containerd 1.7 cannot do that: an imported file replaces a plugin's whole section.
package containerdconf

import (
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"

	"github.com/pelletier/go-toml/v2"

	"imgbuild/internal/sys/fileio"
	"imgbuild/internal/text/problem"
)

// The files on a node.
const (
	Path      = "/etc/containerd/config.toml"
	DropInDir = "/etc/containerd/conf.d"
	// UnreadNote is in an image whose blueprint has replaced the file at Path, so that it reads no drop-ins.
	UnreadNote = DropInDir + "/README.unread"
	// MergedImport is the entry of "imports" by which the file at Path reads the merged config.
	MergedImport = "/run/imgbuild/containerd/*.toml"

	mergedPath = "/run/imgbuild/containerd/merged.toml"
)

// Table is a TOML table. It is not a struct, because every key of every plugin must survive a merge.
type Table map[string]any

// Parse reads one file. Its error has the line and no value, since a config may hold a password.
func Parse(data []byte) (Table, error) {
	table := Table{}
	err := toml.Unmarshal(data, &table)
	if decodeErr, ok := errors.AsType[*toml.DecodeError](err); ok {
		line, _ := decodeErr.Position()
		return nil, fmt.Errorf("line %d is not valid TOML, or repeats a key or a table", line)
	}
	if err != nil {
		return nil, errors.New("it is not valid TOML, or repeats a key or a table")
	}
	return table, nil
}

// Merge lays over on t. Tables are merged, and any other value is replaced.
func (t Table) Merge(over Table) {
	for key, value := range over {
		below, belowIsTable := t[key].(map[string]any)
		above, aboveIsTable := value.(map[string]any)
		if belowIsTable && aboveIsTable {
			Table(below).Merge(above)
		} else {
			t[key] = value
		}
	}
}

// WriteMerged merges the drop-ins of the system at root, in the order of their names.
// Without drop-ins it leaves no file.
func WriteMerged(root string) error {
	target := filepath.Join(root, mergedPath)
	dropIns, err := fs.Glob(os.DirFS(root), DropInDir[1:]+"/*.toml")
	if err != nil {
		return err
	}
	if len(dropIns) == 0 {
		return os.RemoveAll(target)
	}
	merged := Table{}
	for _, name := range append([]string{Path}, dropIns...) {
		path := filepath.Join(root, name)
		data, err := os.ReadFile(path)
		if err != nil {
			return err
		}
		table, err := Parse(data)
		if err != nil {
			return problem.Errorf("%s: %w", path, err).WithRemedy("correct the file, and restart containerd")
		}
		merged.Merge(table)
	}
	// containerd has followed the imports of the main file already.
	delete(merged, "imports")
	text, err := toml.Marshal(merged)
	if err != nil {
		return err
	}
	_, err = fileio.Keep(target, text, 0o600)
	return err
}
