package nodecheck

import (
	"path"
	"slices"
	"strings"

	"github.com/coreos/ignition/v2/config/v3_5/types"

	"imgbuild/internal/text/problem"
	"imgbuild/pkg/blueprint"
	"imgbuild/pkg/internal/image/ignition"
	"imgbuild/pkg/internal/input/field"
	"imgbuild/pkg/nodeconfig"
)

// unitDir is where Ignition writes units and their drop-ins.
const unitDir = "/etc/systemd/system"

// Config is all that a user puts on a node.
type Config struct {
	// Files include links, units and drop-ins.
	Files []File
	Units []Unit
	// Network is what the flags, a row or a blueprint set.
	Network nodeconfig.Network
	// HasFirewall says that a blueprint turns the firewall on.
	HasFirewall bool
	// Incomplete says that the node gets more than this, so a missing program or unit is no fault.
	Incomplete bool
}

// File is a file or a symbolic link.
type File struct {
	Path string
	Text string
	// Remote says that the node fetches some of the content, which is then not in Text.
	Remote bool
	// Appended says that Text follows what the image has at Path.
	Appended bool
	Link     string
	Mode     int
	// HasOwner says that its user or its group is not root.
	HasOwner bool
	// FromBlueprint is false for the files of Butane and Ignition configs.
	FromBlueprint bool
	// Place is where the user wrote it. It has no cause.
	Place problem.Problem
}

// hasText holds for a regular file whose content is known.
func (f File) hasText() bool { return !f.Remote && f.Link == "" }

func (f File) executable() bool { return f.Mode&0o111 != 0 }

// Unit is an order to enable, disable or mask a unit.
type Unit struct {
	Name                      string
	Enabled, Disabled, Masked bool
	Place                     problem.Problem
}

// AddBlueprint adds a blueprint's files and services.
func (c *Config) AddBlueprint(bp *blueprint.Blueprint) {
	place := func(field, value string) problem.Problem {
		file, line := bp.Where(field, value)
		return problem.Problem{File: file, Line: line, Field: field}
	}
	for _, file := range bp.Customizations.Files {
		c.Files = append(c.Files, File{Path: file.Path, Text: file.Data, Mode: int(file.UnixMode()), FromBlueprint: true,
			HasOwner: !isRoot(string(file.User)) || !isRoot(string(file.Group)),
			Place:    place("customizations.files.path", file.Path)})
	}
	c.HasFirewall = bp.Customizations.Firewall != nil
	services := bp.Customizations.Services
	for _, name := range services.Enabled {
		c.Units = append(c.Units, Unit{Name: name, Enabled: true, Place: place("customizations.services.enabled", name)})
	}
	for _, name := range services.Disabled {
		c.Units = append(c.Units, Unit{Name: name, Disabled: true, Place: place("customizations.services.disabled", name)})
	}
	for _, name := range services.Masked {
		c.Units = append(c.Units, Unit{Name: name, Masked: true, Place: place("customizations.services.masked", name)})
	}
}

// AddIgnition adds the merged configs of a user. The needs give the places of what is to be checked.
func (c *Config) AddIgnition(spec types.Config, needs ignition.Needs) {
	paths, units := placesOf(needs.Paths), placesOf(needs.Named)
	c.Incomplete = c.Incomplete || len(spec.Ignition.Config.Merge) > 0
	for _, file := range spec.Storage.Files {
		c.add(fileOf(file, paths[file.Path]))
	}
	for _, link := range spec.Storage.Links {
		c.add(File{Path: link.Path, Link: ignition.Value(link.Target), Place: paths[link.Path]})
		if path.Dir(link.Path) == unitDir && ignition.Value(link.Target) == "/dev/null" {
			c.Units = append(c.Units, Unit{Name: path.Base(link.Path), Masked: true, Place: paths[link.Path]})
		}
	}
	for _, unit := range spec.Systemd.Units {
		place := units[unit.Name]
		enabled := ignition.Value(unit.Enabled)
		c.Units = append(c.Units, Unit{Name: unit.Name, Enabled: enabled, Disabled: unit.Enabled != nil && !enabled,
			Masked: ignition.Value(unit.Mask), Place: place})
		if text := ignition.Value(unit.Contents); text != "" {
			c.add(File{Path: path.Join(unitDir, unit.Name), Text: text, Place: place})
		}
		for _, dropIn := range unit.Dropins {
			c.add(File{Path: path.Join(unitDir, unit.Name+".d", dropIn.Name), Text: ignition.Value(dropIn.Contents), Place: place})
		}
	}
}

// WithoutPlaces returns the config as one that is beneath what is checked, and is not checked itself.
func (c Config) WithoutPlaces() Config {
	c.Files, c.Units = slices.Clone(c.Files), slices.Clone(c.Units)
	for i := range c.Files {
		c.Files[i].Place = problem.Problem{}
	}
	for i := range c.Units {
		c.Units[i].Place = problem.Problem{}
	}
	return c
}

// add lets a file replace, or continue, the blueprint's file at the same path.
func (c *Config) add(file File) {
	// The blueprint's files come first.
	for i := 0; i < len(c.Files) && c.Files[i].FromBlueprint; i++ {
		below := c.Files[i]
		if field.RealPath(below.Path) != field.RealPath(file.Path) {
			continue
		}
		if file.Appended {
			file.Text, file.Appended = below.Text+file.Text, false
			file.Mode |= below.Mode
		}
		c.Files = slices.Delete(c.Files, i, i+1)
		break
	}
	c.Files = append(c.Files, file)
}

func fileOf(from types.File, place problem.Problem) File {
	file := File{Path: from.Path, Mode: ignition.Value(from.Mode), Appended: from.Contents.Source == nil, Place: place}
	file.HasOwner = ignition.Value(from.User.ID) != 0 || ignition.Value(from.Group.ID) != 0 ||
		!isRoot(ignition.Value(from.User.Name)) || !isRoot(ignition.Value(from.Group.Name))
	var text strings.Builder
	for _, part := range append([]types.Resource{from.Contents}, from.Append...) {
		if part.Source == nil {
			continue
		}
		data, err := ignition.Contents(part)
		file.Remote = file.Remote || err != nil
		text.Write(data)
	}
	file.Text = text.String()
	return file
}

func isRoot(owner string) bool { return owner == "" || owner == "root" || owner == "0" }

// placesOf keeps the last place of each name, as the last config decides.
func placesOf(needs []ignition.Need) map[string]problem.Problem {
	places := map[string]problem.Problem{}
	for _, need := range needs {
		places[need.Name] = need.Place
	}
	return places
}
