package nodecheck

import (
	"cmp"
	"fmt"
	"path"
	"regexp"
	"slices"
	"strings"

	"imgbuild/internal/text/problem"
)

func listed(words, word string) bool { return slices.Contains(strings.Fields(words), word) }

func (s software) packagesFor(image Image) []string {
	if image.isRPM() {
		return strings.Fields(s.rpm)
	}
	return strings.Fields(s.debian)
}

// lacks tells whether the node surely has no such software.
func (c *checker) lacks(s software) bool {
	ownCopy := func(file File) bool {
		name := path.Base(file.Path)
		return listed(s.programs, name) && strings.HasSuffix(path.Dir(file.Path), "bin") || listed(s.units, name) && file.Link == ""
	}
	// A system extension brings any software.
	if c.Incomplete || slices.ContainsFunc(c.Files, ownCopy) || len(c.matching("/etc/extensions", "/var/lib/extensions")) > 0 {
		return false
	}
	for program := range strings.FieldsSeq(s.programs) {
		if c.image.hasPath("/usr/local/bin/" + program) {
			return false
		}
	}
	packages := s.packagesFor(c.image)
	switch {
	case s.name == "systemd-networkd" && c.enables("systemd-networkd.service"): // An RPM base may have it, turned off.
		return false
	case slices.ContainsFunc(packages, func(name string) bool { return slices.Contains(c.image.Packages, name) }):
		return false
	case c.image.Resolved && len(packages) > 0:
		return true
	case listed(s.builtIn, c.image.Distro):
		return false
	}
	// Until the packages are resolved, any of them may come with an RPM base, or with a package of the blueprint.
	return len(packages) == 0 || !c.image.isRPM() && len(c.image.Packages) == 0
}

func (s software) remedy(image Image) string {
	packages := s.packagesFor(image)
	if len(packages) == 0 {
		return cmp.Or(s.instead, "remove it")
	}
	add := "add the package " + packages[0] + " to the blueprint"
	if image.Assumed {
		add += ", and name that blueprint in this command too"
	}
	if s.instead == "" {
		return add
	}
	return s.instead + "; or " + add
}

// missing returns the software that the node lacks and that brings a name from one of its lists.
func (c *checker) missing(name string, list func(software) string) (software, bool) {
	for _, s := range table {
		if listed(list(s), name) {
			return s, c.lacks(s)
		}
	}
	return software{}, false
}

func unitsOf(s software) string      { return s.units }
func programsOf(s software) string   { return s.programs }
func mountTypesOf(s software) string { return s.mountTypes }

// unread yields the files of software that the node lacks, unless something of the user's own reads them.
func (c *checker) unread(yield func(software, File) bool) {
	for _, s := range table {
		files := c.matching(strings.Fields(s.paths)...)
		if len(files) == 0 || !c.lacks(s) {
			continue
		}
		for _, file := range files {
			if !c.readByOwn(file, files) && !yield(s, file) {
				return
			}
		}
	}
}

// readByOwn tells whether a file other than its siblings names the file, or a folder of it such as /etc/haproxy.
func (c *checker) readByOwn(file File, siblings []File) bool {
	name := file.Path
	if parts := strings.Split(name, "/"); len(parts) == 4 && parts[2] != "systemd" && parts[2] != "default" && parts[2] != "sysconfig" {
		name = path.Dir(name)
	}
	others := slices.DeleteFunc(slices.Clone(c.Files), func(other File) bool { return slices.Contains(siblings, other) })
	return Config{Files: others}.mentions(name, "")
}

func (s software) isHarmless(file File) bool {
	return s.harmless != "" && regexp.MustCompile(s.harmless).MatchString(file.Text)
}

func (c *checker) checkReaders() {
	for s, file := range c.unread {
		// Guides write both, and the link sets the zone.
		besideLink := file.Path == "/etc/timezone" && c.has("/etc/localtime")
		if !s.isHarmless(file) && !besideLink {
			c.refuse(file.Place, fmt.Sprintf("nothing reads %s, because the image has no %s", file.Path, s.name), s.remedy(c.image))
		}
	}
}

// Notices names the files that only turn off what the node lacks anyway.
func Notices(config Config, image Image) problem.List {
	var notices problem.List
	for s, file := range (&checker{Config: config, image: image}).unread {
		if notice := file.Place; s.isHarmless(file) && notice != (problem.Problem{}) {
			notice.Cause, notice.Remedy = fmt.Sprintf("%s is not needed, because the image has no %s", file.Path,
				s.name), "you can remove it"
			notices.Add(notice)
		}
	}
	return notices
}
