package debian

import (
	"encoding/json"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"strings"

	"imgbuild/pkg/internal/sandbox"
)

const contentsFile = "contents.json"

// unitDirs are where a tree has systemd units.
var unitDirs = []string{"/usr/lib/systemd/system", "/etc/systemd/system"}

// Contents names what a tree has that a blueprint or an Ignition config may refer to.
type Contents struct {
	Units, Users, Groups []string
	Timezones            []string
}

func saveContents() error {
	contents := Contents{Users: accountNames("/etc/passwd"), Groups: accountNames("/etc/group")}
	for _, dir := range unitDirs {
		entries, _ := os.ReadDir(tree + dir)
		for _, entry := range entries {
			if !entry.IsDir() {
				contents.Units = append(contents.Units, entry.Name())
			}
		}
	}
	slices.Sort(contents.Units)
	contents.Units = slices.Compact(contents.Units)
	err := fs.WalkDir(os.DirFS(tree+"/usr/share/zoneinfo"), ".", func(path string, entry fs.DirEntry, err error) error {
		if err == nil && !entry.IsDir() && !strings.Contains(path, ".") {
			contents.Timezones = append(contents.Timezones, path)
		}
		return err
	})
	if err != nil {
		return err
	}
	return saveJSON(contentsFile, contents)
}

func accountNames(file string) []string {
	var names []string
	data, _ := os.ReadFile(tree + file)
	for line := range strings.Lines(string(data)) {
		name, _, _ := strings.Cut(line, ":")
		names = append(names, name)
	}
	return names
}

func saveJSON[T any](name string, value T) error {
	data, err := json.Marshal(value)
	if err != nil {
		return err
	}
	return os.WriteFile(filepath.Join(sandbox.OutputDir, name), data, 0o644)
}

func loadJSON[T any](stageDir, name string) (value T, err error) {
	data, err := os.ReadFile(filepath.Join(stageDir, name))
	if err != nil {
		return value, err
	}
	return value, json.Unmarshal(data, &value)
}
