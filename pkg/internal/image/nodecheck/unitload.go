package nodecheck

import (
	"cmp"
	"fmt"
	"path"
	"regexp"
	"slices"
	"strings"

	"github.com/coreos/go-systemd/v22/unit"

	"imgbuild/pkg/internal/input/field"
)

// mergedUnit is a unit's file and its drop-ins, in the order in which systemd reads them.
type mergedUnit struct {
	name    string
	files   []File
	options unitFile
}

// isOwn is false for a unit of the image, of which only the user's drop-ins are known.
func (u mergedUnit) isOwn() bool { return !isDropIn(u.files[0]) }

// checkUnitsLoad refuses the units that systemd would not load or start.
func (c *checker) checkUnitsLoad() {
	if c.Incomplete {
		return
	}
	seen := map[string]bool{}
	for _, file := range c.unitFiles() {
		c.checkSections(file)
		c.checkRequired(file)
		name := unitOf(file)
		if seen[name] {
			continue
		}
		seen[name] = true
		u, known := c.mergeUnit(name)
		if !known {
			continue
		}
		switch path.Ext(name) {
		case ".mount":
			c.checkMountName(u, u.options.last("Mount", "Where"))
		case ".automount":
			c.checkMountName(u, u.options.last("Automount", "Where"))
		case ".service":
			c.checkOneCommand(u)
		case ".timer", ".path", ".socket":
			c.checkTriggered(u)
		}
	}
}

var assignmentBeforeSection = regexp.MustCompile(`\A(\s|[#;].*\n)*\w+\s*=`)

func (c *checker) checkSections(file File) {
	if !file.Appended && assignmentBeforeSection.MatchString(file.Text) {
		c.refuse(file.Place, "systemd skips the first lines of "+file.Path+", which are in no section", "put [Service] or [Unit] above them")
	}
}

func (c *checker) checkRequired(file File) {
	config := parseUnit(file.Text)
	required := slices.Concat(config.values("Unit", "Requires"), config.values("Unit", "Requisite"), config.values("Unit", "BindsTo"))
	for name := range strings.FieldsSeq(strings.Join(required, " ")) {
		if s, lacking := c.missing(name, unitsOf); lacking && !c.hasUnit(name) {
			c.refuse(file.Place, fmt.Sprintf("%s requires %s, and the image has no %s", unitOf(file), name, s.name), s.remedy(c.image))
		}
	}
}

func (c *checker) mergeUnit(name string) (u mergedUnit, known bool) {
	var main, dropIns []File
	for _, file := range c.Files {
		switch {
		case unitOf(file) != name:
		case !file.hasText():
			return u, false
		case isDropIn(file):
			dropIns = append(dropIns, file)
		case main == nil || path.Dir(file.Path) == unitDir:
			main = []File{file}
		}
	}
	slices.SortStableFunc(dropIns, func(a, b File) int { return cmp.Compare(path.Base(a.Path), path.Base(b.Path)) })
	u = mergedUnit{name: name, files: slices.Concat(main, dropIns)}
	for _, file := range u.files {
		u.options = append(u.options, parseUnit(file.Text)...)
	}
	return u, true
}

func (c *checker) checkMountName(u mergedUnit, where string) {
	if !path.IsAbs(where) || strings.Contains(where, "%") {
		return
	}
	if target := field.RealPath(path.Clean(where)); target != path.Clean(where) {
		c.refuse(u.files[0].Place, "systemd does not mount on "+where+", because a link leads there",
			"write "+target+", and name a unit of your own after it")
	} else if want := unit.UnitNamePathEscape(path.Clean(where)) + path.Ext(u.name); want != u.name {
		c.refuse(u.files[0].Place, fmt.Sprintf("systemd does not load %s, because its name does not match Where=%s", u.name, where),
			"name it "+want)
	}
}

func (c *checker) checkOneCommand(u mergedUnit) {
	commands := 0
	if !u.isOwn() {
		// The type of the image's other units is not known.
		if u.name != kubeletUnit && u.name != "containerd.service" {
			return
		}
		commands = 1
	}
	for _, command := range u.options.values("Service", "ExecStart") {
		commands++
		if command == "" {
			commands = 0
		}
	}
	if commands > 1 && u.options.last("Service", "Type") != "oneshot" {
		c.refuse(u.files[len(u.files)-1].Place, "systemd does not load "+u.name+", because it has more than one ExecStart=",
			"to replace a command, put an empty ExecStart= before the new one; to run several, use ExecStartPre= or Type=oneshot")
	}
}

var unitInstance = regexp.MustCompile(`@.*\.`)

// checkTriggered refuses a timer, path or socket whose service is missing. Only a built image tells that.
func (c *checker) checkTriggered(u mergedUnit) {
	if c.image.Units == nil || !u.isOwn() || !c.enables(u.name) || c.generatesUnits() {
		return
	}
	stem := strings.TrimSuffix(u.name, path.Ext(u.name))
	if listed("yes y true t on 1", strings.ToLower(u.options.last("Socket", "Accept"))) {
		stem += "@"
	}
	service := cmp.Or(u.options.last("Timer", "Unit"), u.options.last("Path", "Unit"), u.options.last("Socket", "Service"), stem+".service")
	if path.Ext(service) != ".service" || strings.Contains(service, "%") {
		return
	}
	if !c.hasUnit(service) && !c.hasUnit(unitInstance.ReplaceAllString(service, "@.")) {
		c.refuse(u.files[0].Place, fmt.Sprintf("%s starts %s, which neither the image nor a config has", u.name, service),
			"add that unit, or name another with Unit= (in a socket, Service=)")
	}
}

// hasUnit counts an Alias= as a unit.
func (c *checker) hasUnit(name string) bool {
	return slices.Contains(c.image.Units, name) || slices.ContainsFunc(c.Files, func(file File) bool {
		if unitOf(file) == "" {
			return false
		}
		aliases := strings.Join(parseUnit(file.Text).values("Install", "Alias"), " ")
		return unitOf(file) == name && !isDropIn(file) || listed(aliases, name)
	})
}

// generatesUnits tells whether the node may have units that are in no list.
func (c *checker) generatesUnits() bool {
	return c.Incomplete || len(c.matching("/etc/containers/systemd", "/etc/init.d", "/etc/systemd/system-generators",
		"/etc/extensions", "/var/lib/extensions")) > 0
}
