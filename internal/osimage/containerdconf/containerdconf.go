// Package containerdconf reads containerd's config files, and merges them key by key as containerd does.
package containerdconf

import (
	"errors"
	"fmt"
	"path"
	"slices"

	"github.com/pelletier/go-toml/v2"
)

// The files on a node.
const (
	Path      = "/etc/containerd/config.toml"
	DropInDir = "/etc/containerd/conf.d"
	// UnreadNote is in an image whose blueprint has replaced the file at Path, so that it reads no drop-ins.
	UnreadNote = DropInDir + "/README.unread"

	dropIns = DropInDir + "/*.toml"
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

// Imports returns the absolute patterns of the files that containerd reads after the one at Path, which has text.
func Imports(text string) (patterns []string) {
	config := struct {
		Imports []string `toml:"imports"`
	}{[]string{dropIns}}
	_ = toml.Unmarshal([]byte(text), &config) // Parse reports a broken file.
	for _, pattern := range config.Imports {
		if !path.IsAbs(pattern) {
			pattern = path.Join(path.Dir(Path), pattern)
		}
		patterns = append(patterns, pattern)
	}
	return patterns
}

// ReadsDropIns reports whether a file at Path with that text imports all of DropInDir.
func ReadsDropIns(text string) bool {
	return slices.ContainsFunc(Imports(text), func(pattern string) bool {
		matches, _ := path.Match(pattern, dropIns)
		return matches
	})
}
