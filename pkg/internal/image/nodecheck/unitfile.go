package nodecheck

import (
	"path"
	"slices"
	"strings"

	"github.com/coreos/go-systemd/v22/unit"
)

// unitDirs are where systemd looks for a user's units.
const unitDirs = unitDir + " /usr/lib/systemd/system /usr/local/lib/systemd/system"

// unitFile is a file in the syntax of systemd's units.
type unitFile []option

type option struct{ section, name, value string }

// parseUnit returns what it has understood of a text with a mistake.
func parseUnit(text string) unitFile {
	options, _ := unit.DeserializeOptions(strings.NewReader(text))
	var file unitFile
	for _, o := range options {
		file = append(file, option{o.Section, o.Name, strings.ReplaceAll(o.Value, "\\\n", " ")})
	}
	return file
}

func (u unitFile) values(section, name string) []string {
	var values []string
	for _, o := range u {
		if o.section == section && o.name == name {
			values = append(values, o.value)
		}
	}
	return values
}

func (u unitFile) last(section, name string) string {
	values := u.values(section, name)
	if len(values) == 0 {
		return ""
	}
	return values[len(values)-1]
}

// unitOf returns the unit that a file defines or is a drop-in of, or "".
func unitOf(file File) string {
	dir := path.Dir(file.Path)
	switch {
	case listed(unitDirs, dir):
		return path.Base(file.Path)
	case listed(unitDirs, path.Dir(dir)) && path.Ext(dir) == ".d":
		return strings.TrimSuffix(path.Base(dir), ".d")
	}
	return ""
}

func isDropIn(file File) bool { return path.Ext(path.Dir(file.Path)) == ".d" }

// unitFiles returns the units and drop-ins whose text is known.
func (c Config) unitFiles() []File {
	return slices.DeleteFunc(slices.Clone(c.Files), func(file File) bool { return unitOf(file) == "" || !file.hasText() })
}
