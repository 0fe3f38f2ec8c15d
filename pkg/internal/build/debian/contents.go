package debian

import (
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"strings"

	"imgbuild/internal/sys/fileio"
	"imgbuild/internal/sys/jsonfile"
	"imgbuild/pkg/internal/build/sandbox"
	"imgbuild/pkg/internal/input/field"
)

const contentsFile = "contents.json"

// unitDirs are where a tree has systemd units.
var unitDirs = []string{"/usr/lib/systemd/system", "/etc/systemd/system"}

// Contents names what a tree has that a blueprint or an Ignition config may refer to.
type Contents struct {
	Units, Users, Groups []string
	Timezones            []string
	// UserIDs and GroupIDs give the name that has each number.
	UserIDs, GroupIDs map[int]string
	// Programs are the names in /usr/bin and /usr/sbin.
	Programs []string
	// Paths holds what a node will have in /etc and /var, and its programs.
	Paths map[string]field.Entry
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
	contents.UserIDs, contents.GroupIDs = accountIDs("/etc/passwd"), accountIDs("/etc/group")
	programs, _ := filepath.Glob(tree + "/usr/*bin/*")
	for _, program := range programs {
		contents.Programs = append(contents.Programs, filepath.Base(program))
	}
	contents.Paths = map[string]field.Entry{}
	for _, dir := range []string{"/etc", "/var", "/home", "/root", "/opt", "/srv", "/usr/local", "/usr/bin", "/usr/sbin", "/usr/libexec"} {
		if err := listPaths(dir, contents.Paths); err != nil {
			return err
		}
	}
	return jsonfile.Write(filepath.Join(sandbox.OutputDir, contentsFile), contents, 0o644)
}

func listPaths(dir string, paths map[string]field.Entry) error {
	return filepath.WalkDir(tree+dir, func(path string, entry fs.DirEntry, err error) error {
		name := strings.TrimPrefix(path, tree)
		// Neither reaches a node's /var.
		if err != nil || strings.HasPrefix(name, "/var/lib/dpkg/") || strings.HasPrefix(name, "/var/log/") && !entry.IsDir() {
			return err
		}
		link, _ := os.Readlink(path)
		paths[field.RealPath(name)] = field.Entry{Directory: entry.IsDir(), Link: link}
		return nil
	})
}

func accountIDs(file string) map[int]string {
	names := map[int]string{}
	for line := range strings.Lines(fileio.Text(tree + file)) {
		if fields := strings.Split(line, ":"); len(fields) > 2 {
			id, _ := strconv.Atoi(fields[2])
			names[id] = fields[0]
		}
	}
	return names
}

func accountNames(file string) []string {
	var names []string
	for line := range strings.Lines(fileio.Text(tree + file)) {
		name, _, _ := strings.Cut(line, ":")
		names = append(names, name)
	}
	return names
}

func loadJSON[T any](stageDir, name string) (value T, err error) {
	err = jsonfile.Read(filepath.Join(stageDir, name), &value)
	return value, err
}
