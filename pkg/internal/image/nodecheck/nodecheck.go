// Package nodecheck knows what a node reads and runs. It refuses a user's file or unit that would do
// nothing there, or would break the node, whether that comes from Butane, Ignition or a blueprint.
package nodecheck

import (
	"path"
	"slices"
	"strings"

	"imgbuild/internal/text/problem"
	"imgbuild/pkg/internal/input/field"
)

// Check holds a config against an image. Its error lists every problem.
func Check(config Config, image Image) error {
	c := &checker{Config: config, image: image}
	c.checkReaders()
	c.checkNames()
	c.checkNetwork()
	c.checkFirewall()
	c.checkKernel()
	c.checkContainerd()
	c.checkKubelet()
	c.checkKubeletFlags()
	c.checkCredential()
	c.checkUnits()
	c.checkUnitsLoad()
	c.checkPrograms()
	c.checkArchitecture()
	return c.problems.Err()
}

// checker holds one run of Check.
type checker struct {
	Config
	image    Image
	problems problem.List
}

// refuse passes over what has no place. That is imgbuild's own, or was accepted when the image was made.
func (c *checker) refuse(place problem.Problem, cause, remedy string) {
	if place != (problem.Problem{}) {
		place.Cause, place.Remedy = cause, remedy
		c.problems.Add(place)
	}
}

func (c *checker) report(file File, err error) {
	if err != nil {
		found := problem.At("", 0, "", err)
		c.refuse(file.Place, file.Path+": "+found.Cause, found.Remedy)
	}
}

// file returns the last file at that path, which is the one that the node gets.
func (c Config) file(name string) (File, bool) {
	for _, file := range slices.Backward(c.Files) {
		if field.RealPath(file.Path) == field.RealPath(name) {
			return file, true
		}
	}
	return File{}, false
}

func (c Config) has(name string) bool {
	_, found := c.file(name)
	return found
}

// matching returns the files whose path, or one of whose folders, matches one of the patterns.
func (c Config) matching(patterns ...string) []File {
	return slices.DeleteFunc(slices.Clone(c.Files), func(file File) bool { return !slices.ContainsFunc(patterns, file.isUnder) })
}

func (f File) isUnder(pattern string) bool {
	for name := path.Clean(f.Path); name != "/" && name != "."; name = path.Dir(name) {
		if matches, _ := path.Match(pattern, name); matches {
			return true
		}
	}
	return false
}

// mentions tells whether a user's file other than the one at except holds text, or is a link to it.
// That is how a config says that something of its own reads or makes a file.
func (c Config) mentions(text, except string) bool {
	return slices.ContainsFunc(c.Files, func(file File) bool {
		return file.Path != except && (strings.Contains(file.Text, text) || strings.Contains(file.Link, text))
	})
}
