// Package spec2 reads Ignition's spec 2, which Cluster API's kubeadm provider writes and
// today's Ignition refuses. It knows what that provider can write, and refuses the rest by name.
package spec2

import (
	"bytes"
	"cmp"
	"encoding/json"
	"slices"
	"strings"

	"github.com/coreos/ignition/v2/config/v3_5/types"
	"github.com/vincent-petithory/dataurl"

	"imgbuild/internal/text/problem"
)

// Most of spec 2 is spelt as spec 3 is. These types add or hide the fields that differ.
type (
	config struct {
		Ignition struct {
			types.Ignition
			Config struct {
				Append  []types.Resource `json:"append"`
				Replace types.Resource   `json:"replace"`
			} `json:"config"`
		} `json:"ignition"`
		Networkd struct {
			Units []types.Unit `json:"units"`
		} `json:"networkd"`
		Passwd  types.Passwd `json:"passwd"`
		Storage storage      `json:"storage"`
		Systemd struct {
			Units []unit `json:"units"`
		} `json:"systemd"`
	}
	storage struct {
		Disks       []types.Disk `json:"disks"`
		Filesystems []struct {
			Name  string           `json:"name"`
			Mount types.Filesystem `json:"mount"`
		} `json:"filesystems"`
		Files []struct {
			types.File
			place
			Append bool `json:"append"`
		} `json:"files"`
		Directories []struct {
			types.Directory
			place
		} `json:"directories"`
		Links []struct {
			types.Link
			place
		} `json:"links"`
	}
	place struct {
		Filesystem string `json:"filesystem"`
	}
	unit struct {
		types.Unit
		Enable bool `json:"enable"`
	}
)

// Translate returns a config of spec 2 in spec 3, and any other text as it is.
func Translate(text []byte) ([]byte, error) {
	var header struct {
		Ignition struct{ Version string }
	}
	if json.Unmarshal(text, &header) != nil || !strings.HasPrefix(header.Ignition.Version, "2.") {
		return text, nil //nolint:nilerr // Ignition says what is wrong with it
	}
	var old config
	decoder := json.NewDecoder(bytes.NewReader(text))
	decoder.DisallowUnknownFields()
	if err := decoder.Decode(&old); err != nil {
		return nil, problem.Errorf("it has a part of spec 2 that cannot be translated (%w)", err).WithRemedy("leave that out, or write spec 3")
	}
	next := types.Config{Ignition: old.Ignition.Ignition, Passwd: old.Passwd}
	next.Ignition.Version = types.MaxVersion.String()
	next.Ignition.Config = types.IgnitionConfig{Merge: old.Ignition.Config.Append, Replace: old.Ignition.Config.Replace}
	var err error
	if next.Storage, err = old.Storage.translate(); err != nil {
		return nil, err
	}
	for _, u := range old.Systemd.Units {
		next.Systemd.Units = withUnit(next.Systemd.Units, u)
	}
	for _, u := range old.Networkd.Units {
		next.Storage.Files = append(next.Storage.Files, networkFiles(u)...)
	}
	return json.Marshal(next)
}

func (s storage) translate() (next types.Storage, err error) {
	check := func(p place, path string) {
		if p.Filesystem != "root" {
			err = problem.Errorf("%.200q is on the filesystem %.60q, and of spec 2 only \"root\" can be translated", path, p.Filesystem).
				WithRemedy("write spec 3")
		}
	}
	for _, disk := range s.Disks {
		for i := range disk.Partitions {
			if p := &disk.Partitions[i]; p.Number == 0 && p.Label == nil { // Spec 3 needs one of the two.
				p.Number = i + 1
			}
		}
		next.Disks = append(next.Disks, disk)
	}
	for _, filesystem := range s.Filesystems {
		next.Filesystems = append(next.Filesystems, filesystem.Mount)
	}
	for _, f := range s.Files {
		check(f.place, f.Path)
		next.Files = withFile(next.Files, f.File, f.Append)
	}
	for _, d := range s.Directories {
		check(d.place, d.Path)
		next.Directories = append(next.Directories, d.Directory)
	}
	for _, l := range s.Links {
		check(l.place, l.Path)
		next.Links = append(next.Links, l.Link)
	}
	return next, err
}

// withFile follows spec 2, in which a path may come twice and a file replaces what is there.
func withFile(files []types.File, file types.File, appends bool) []types.File {
	if file.Contents.Source == nil || *file.Contents.Source == "" {
		file.Contents.Source = new("data:,")
	}
	if appends {
		file.Append, file.Contents, file.Overwrite = []types.Resource{file.Contents}, types.Resource{}, nil
	} else {
		file.Overwrite = cmp.Or(file.Overwrite, new(true))
	}
	switch i := slices.IndexFunc(files, func(other types.File) bool { return other.Path == file.Path }); {
	case i < 0:
		return append(files, file)
	case appends:
		files[i].Append = append(files[i].Append, file.Append...)
	default:
		files[i] = file
	}
	return files
}

// withUnit lets a unit come twice, as when a user adds a drop-in to kubeadm.service.
func withUnit(units []types.Unit, u unit) []types.Unit {
	if u.Enable {
		u.Enabled = new(true)
	}
	i := slices.IndexFunc(units, func(other types.Unit) bool { return other.Name == u.Name })
	if i < 0 {
		return append(units, u.Unit)
	}
	first := &units[i]
	first.Contents, first.Enabled, first.Mask = cmp.Or(u.Contents, first.Contents), cmp.Or(u.Enabled, first.Enabled), cmp.Or(u.Mask, first.Mask)
	first.Dropins = append(first.Dropins, u.Dropins...)
	return units
}

func networkFiles(u types.Unit) (files []types.File) {
	add := func(name string, text *string) {
		if text != nil {
			file := types.File{Node: types.Node{Path: "/etc/systemd/network/" + name}}
			file.Contents.Source, file.Mode = new(dataurl.EncodeBytes([]byte(*text))), new(0o644)
			files = withFile(files, file, false)
		}
	}
	add(u.Name, u.Contents)
	for _, dropin := range u.Dropins {
		add(u.Name+".d/"+dropin.Name, dropin.Contents)
	}
	return files
}
