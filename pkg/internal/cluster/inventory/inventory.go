// Package inventory reads the list of a cluster's machines, from CSV or TOML.
package inventory

import (
	"bytes"
	"fmt"
	"os"
	"path/filepath"
	"regexp"
	"strings"

	"imgbuild/internal/api/clusterspec"
	"imgbuild/internal/text/problem"
	"imgbuild/internal/text/textfile"
)

// The names that an inventory has in a cluster directory.
const (
	CSVName  = "inventory.csv"
	TOMLName = "inventory.toml"
)

// Header is the first line of a new CSV inventory.
const Header = "name,role,serial,mac,address,labels,taints,pool\n"

const (
	maxSize = 4 << 20
	maxRows = 10_000
)

// File is an inventory that knows where its rows were written.
type File struct {
	Path string
	Rows clusterspec.Inventory
	// Notices name the columns that were passed over.
	Notices problem.List

	entries []entry
	setups  []Setup
}

// Find returns the inventories in dir, whatever the case of their names.
func Find(dir string) []string {
	var paths []string
	entries, _ := os.ReadDir(dir) // The caller has read other files there, or will.
	for _, entry := range entries {
		if name := strings.ToLower(entry.Name()); name == CSVName || name == TOMLName {
			paths = append(paths, filepath.Join(dir, entry.Name()))
		}
	}
	return paths
}

// ReadDir reads the inventory of a cluster directory, which need not have one. Along with
// an error it returns what it understood, for CheckAgainst to find more.
func ReadDir(dir string) (File, error) {
	paths := Find(dir)
	switch {
	case len(paths) == 0:
		return File{}, nil
	case len(paths) > 1:
		return File{}, problem.Problem{File: paths[0], Cause: "there is also " + paths[1], Remedy: "a cluster has one inventory; remove the other"}
	}
	data, err := textfile.ReadBytes(paths[0], maxSize)
	if err != nil {
		return File{}, err
	}
	return Parse(paths[0], data)
}

// Announced reports whether a file is surely an inventory. Its name counts only where the
// content leaves doubt: a title row may look like TOML, and a TOML inventory may be empty.
func Announced(path string, text []byte) bool {
	switch {
	case firstMachine.Match(text) || separatorLine.Match(text):
		return true
	case strings.EqualFold(filepath.Ext(path), ".csv"):
		return findHeader(text).known > 1
	}
	return strings.EqualFold(filepath.Base(path), TOMLName) && !bytes.Contains(text, []byte("[")) && !bytes.Contains(text, []byte("name"))
}

// noBreakSpaces come with cells that were pasted from a web page. The second is that of Excel's code pages.
var noBreakSpaces = strings.NewReplacer("\u00a0", " ", "\xa0", " ")

var separatorLine = regexp.MustCompile(`(?i)^"?sep=[,;\t|]`)

// Recognize reports whether data, in any encoding, may be a CSV inventory. Another kind of
// file could hold a row like its header, so ask last.
func Recognize(path string, data []byte) bool {
	text, _ := textfile.DecodeASCII(data) // What is not text has no header.
	return findHeader(text).known > 1 || strings.EqualFold(filepath.Ext(path), ".csv")
}

// Parse reads an inventory in any encoding, and checks all that needs no cluster.
func Parse(path string, data []byte) (File, error) {
	if bytes.HasPrefix(data, []byte("PK\x03\x04")) || bytes.HasPrefix(data, []byte("\xd0\xcf\x11\xe0")) {
		return File{}, problem.Problem{File: path, Cause: "this is a spreadsheet's own format", Remedy: "save the sheet as CSV"}
	}
	text, err := textfile.DecodeASCII(data)
	if err != nil {
		return File{}, problem.At(path, 0, "", err)
	}
	text = bytes.ToValidUTF8([]byte(noBreakSpaces.Replace(string(text))), []byte("?"))
	r := &reader{File: File{Path: path}}
	switch extension := strings.ToLower(filepath.Ext(path)); {
	case len(bytes.TrimSpace(text)) == 0:
		r.report(0, "", problem.New("the file is empty", "check that it was saved; a cluster needs no inventory, so you may remove it"))
	case firstMachine.Match(text) || extension == ".toml" && findHeader(text).known < 2:
		r.readTOML(text)
	default:
		r.readCSV(text)
	}
	if len(r.entries) > maxRows {
		return File{}, problem.Problem{File: path, Cause: fmt.Sprintf("the inventory is past the limit of %d machines", maxRows),
			Remedy: "list only the machines of this cluster"}
	}
	r.checkEntries()
	return r.File, r.problems.Err()
}

// reader holds one run of Parse.
type reader struct {
	File
	problems problem.List
}

func (r *reader) report(line int, field string, err error) {
	if err != nil {
		r.problems = append(r.problems, problem.At(r.Path, line, field, err))
	}
}
