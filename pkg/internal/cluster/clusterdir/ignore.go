package clusterdir

import (
	"errors"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"strings"

	"imgbuild/internal/sys/fileio"
	"imgbuild/internal/text/problem"
)

// outputPatterns are the usual names of what commands write. Most of those files hold secrets.
var outputPatterns = []string{
	"kubeconfig", "*.kubeconfig", "*.snapshot", "*.key", "gather-*.tar.gz", ".*.partial",
	"*.iso", "*.raw", "*.img", "*.qcow2", "*.box", "*.ova", "*.pxe", "*.ostree", "*.zst",
	"*.sha256", "*.bmap", "*.spdx.json", "*.box.json", "*.ostree.config.ign",
	"worker.*.manifest.json", "controlplane.*.manifest.json",
}

// ignoreText is the .gitignore of a new directory.
func ignoreText() []byte {
	return []byte("/" + secretsDir + "/\n" + strings.Join(outputPatterns, "\n") + "\n")
}

// Around returns the cluster directory that an absolute path lies in, or "".
func Around(path string) string {
	for dir := filepath.Dir(path); ; dir = filepath.Dir(dir) {
		if fileio.Exists(filepath.Join(dir, settingsFile)) && fileio.Exists(filepath.Join(dir, publicCAFile)) {
			return dir
		}
		if dir == filepath.Dir(dir) {
			return ""
		}
	}
}

var patternEscapes = strings.NewReplacer(`\`, `\\`, "*", `\*`, "?", `\?`, "[", `\[`, " ", `\ `, "\n", "?", "\r", "?")

// Ignore has git leave out path, which lies in the cluster directory dir. It only adds lines to .gitignore.
// A file that lacks the patterns of a new directory gets those too, for the outputs that are there already.
func Ignore(dir, path string) error {
	wanted := slices.Clone(outputPatterns)
	if !matchesAny(wanted, filepath.Base(path)) {
		name, err := filepath.Rel(dir, path)
		if err != nil {
			return err
		}
		wanted = append(wanted, "/"+patternEscapes.Replace(name))
	}
	if err := addLines(dir, wanted); err != nil {
		return problem.Errorf("cannot keep %s out of git (%w)", path, err).WithRemedy("write it outside the cluster directory")
	}
	return nil
}

// ignoreOldOutputs adds the patterns of a new directory to one that lacks them and holds an output.
// A checkout that cannot be written to must still open, so a failure is left to the next Ignore to report.
func ignoreOldOutputs(dir string) {
	old, _ := os.ReadFile(filepath.Join(dir, ignoreFile))
	present := splitLines(old)
	missing := slices.DeleteFunc(slices.Clone(outputPatterns), func(pattern string) bool { return slices.Contains(present, pattern) })
	if len(missing) > 0 && holdsMatch(dir, missing) {
		_ = addLines(dir, missing)
	}
}

// maxSearched bounds the search for outputs, since a cluster directory may be the top of a large tree.
const maxSearched = 20_000

func holdsMatch(dir string, patterns []string) (found bool) {
	searched := 0
	// What cannot be read is passed over.
	_ = fs.WalkDir(os.DirFS(dir), ".", func(path string, entry fs.DirEntry, err error) error {
		if err != nil || entry.IsDir() && (path == secretsDir || entry.Name() == ".git") {
			return fs.SkipDir
		}
		searched++
		found = path != "." && matchesAny(patterns, entry.Name())
		if found || searched > maxSearched {
			return fs.SkipAll
		}
		return nil
	})
	return found
}

func matchesAny(patterns []string, name string) bool {
	return slices.ContainsFunc(patterns, func(pattern string) bool {
		matches, _ := filepath.Match(pattern, name)
		return matches
	})
}

func splitLines(text []byte) []string {
	return strings.Split(strings.ReplaceAll(string(text), "\r\n", "\n"), "\n")
}

func addLines(dir string, lines []string) error {
	path := filepath.Join(dir, ignoreFile)
	old, err := os.ReadFile(path)
	isNew := errors.Is(err, fs.ErrNotExist)
	if err != nil && !isNew {
		return err
	}
	present := splitLines(old)
	lines = slices.DeleteFunc(lines, func(line string) bool { return slices.Contains(present, line) })
	if len(lines) == 0 {
		return nil
	}
	text := strings.Join(lines, "\n") + "\n"
	if present[len(present)-1] != "" {
		text = "\n" + text
	}
	// Appending keeps the file's owner under sudo, and the lines of a command that runs at the same time.
	file, err := os.OpenFile(path, os.O_WRONLY|os.O_APPEND|os.O_CREATE, 0o644)
	if err != nil {
		return err
	}
	_, err = file.WriteString(text)
	if err := errors.Join(err, file.Close()); err != nil || !isNew {
		return err
	}
	return (&Cluster{dir: dir}).HandOver(path)
}
