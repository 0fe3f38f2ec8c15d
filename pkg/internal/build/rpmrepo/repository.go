package rpmrepo

import (
	"context"
	"crypto/sha256"
	"encoding/xml"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"

	"imgbuild/internal/sys/atomicfile"
	"imgbuild/internal/sys/filesum"
)

type checksum struct {
	Type  string `xml:"type,attr"`
	ID    string `xml:"pkgid,attr,omitempty"`
	Value string `xml:",chardata"`
}

type location struct {
	Href string `xml:"href,attr"`
}

type version struct {
	Epoch   string `xml:"epoch,attr,omitempty"`
	Version string `xml:"ver,attr,omitempty"`
	Release string `xml:"rel,attr,omitempty"`
}

type capability struct {
	Name  string `xml:"name,attr"`
	Flags string `xml:"flags,attr,omitempty"`
	version
}

type listed struct {
	Type     string   `xml:"type,attr"`
	Name     string   `xml:"name"`
	Arch     string   `xml:"arch"`
	Version  version  `xml:"version"`
	Checksum checksum `xml:"checksum"`
	Summary  string   `xml:"summary"`
	Size     struct {
		Package int64 `xml:"package,attr"`
	} `xml:"size"`
	Location location     `xml:"location"`
	Provides []capability `xml:"format>rpm:provides>rpm:entry"`
	Requires []capability `xml:"format>rpm:requires>rpm:entry"`
}

type primary struct {
	XMLName  xml.Name `xml:"http://linux.duke.edu/metadata/common metadata"`
	RPM      string   `xml:"xmlns:rpm,attr"`
	Count    int      `xml:"packages,attr"`
	Packages []listed `xml:"package"`
}

type index struct {
	XMLName xml.Name `xml:"http://linux.duke.edu/metadata/repo repomd"`
	Data    struct {
		Type     string   `xml:"type,attr"`
		Checksum checksum `xml:"checksum"`
		Location location `xml:"location"`
	} `xml:"data"`
}

// Publish makes dir a repository of these packages. Of its earlier files, it removes only
// other releases of them, and none whose name is in stillNeeded.
func Publish(ctx context.Context, dir string, packages []Package, stillNeeded string) error {
	if err := os.MkdirAll(filepath.Join(dir, "repodata"), 0o755); err != nil {
		return err
	}
	list := primary{RPM: "http://linux.duke.edu/metadata/rpm", Count: len(packages)}
	var current []string
	for _, p := range packages {
		if err := p.copyTo(ctx, filepath.Join(dir, p.Location())); err != nil {
			return err
		}
		list.Packages, current = append(list.Packages, p.listed()), append(current, p.Location())
	}
	text, err := xml.MarshalIndent(list, "", " ")
	var repomd index
	repomd.Data.Type, repomd.Data.Location.Href = "primary", "repodata/primary.xml"
	repomd.Data.Checksum = checksum{Type: "sha256", Value: fmt.Sprintf("%x", sha256.Sum256(text))}
	indexText, indexErr := xml.MarshalIndent(repomd, "", " ")
	if err := errors.Join(err, indexErr); err != nil {
		return err
	}
	if err := atomicfile.Write(filepath.Join(dir, repomd.Data.Location.Href), text, 0o644); err != nil {
		return err
	}
	if err := atomicfile.Write(filepath.Join(dir, "repodata/repomd.xml"), indexText, 0o644); err != nil {
		return err
	}
	entries, err := os.ReadDir(dir)
	for _, entry := range entries {
		outdated := func(p Package) bool {
			return strings.HasPrefix(entry.Name(), p.Name+"-") && strings.HasSuffix(entry.Name(), ".rpm")
		}
		if !slices.Contains(current, entry.Name()) && !strings.Contains(stillNeeded, entry.Name()) && slices.ContainsFunc(packages, outdated) {
			err = errors.Join(err, os.Remove(filepath.Join(dir, entry.Name())))
		}
	}
	return err
}

func (p Package) listed() listed {
	l := listed{Type: "rpm", Name: p.Name, Arch: p.Arch, Version: version{"0", p.Version, p.Release}, Summary: p.Summary,
		Checksum: checksum{"sha256", "YES", p.SHA256}, Location: location{p.Location()}}
	l.Size.Package, l.Provides = p.Size, []capability{{p.Name, "EQ", l.Version}}
	for _, name := range p.Requires {
		l.Requires = append(l.Requires, capability{Name: name})
	}
	return l
}

// copyTo keeps a file that has the content already.
func (p Package) copyTo(ctx context.Context, path string) error {
	if digest, err := filesum.OfFile(ctx, path); err == nil && digest == p.SHA256 {
		return nil
	}
	return atomicfile.Copy(path, p.path, 0o644)
}
