package lock

import (
	"cmp"
	"fmt"
	"path/filepath"
	"regexp"
	"strings"
)

// RPM is the answer of osbuild's solver.
type RPM struct {
	// Trees are by the name of their pipeline: the build root, the OS and the installer.
	Trees map[string]RPMTree `json:"trees"`
	// Keys are the GPG keys that a repository's URLs gave, by its ID.
	Keys map[string][]string `json:"keys,omitempty"`
}

// RPMTree is what is installed in one tree.
type RPMTree struct {
	// Requests are the packages that were asked for.
	Requests []string `json:"requests"`
	// Transactions are installed one after the other.
	Transactions [][]RPMPackage `json:"transactions"`
}

// RPMPackage is one package file.
type RPMPackage struct {
	Name    string `json:"name"`
	Epoch   uint   `json:"epoch,omitempty"`
	Version string `json:"version"`
	Release string `json:"release"`
	Arch    string `json:"arch"`
	// Checksum is ALGORITHM:HEX.
	Checksum string `json:"checksum"`
	// Repository is an ID, and Location the path in that.
	Repository string `json:"repository"`
	Location   string `json:"location"`
}

var rpmChecksum = regexp.MustCompile(`^sha(256|384|512):[0-9a-f]{64,128}$`)

func (r RPM) damage() string {
	for _, tree := range r.Trees {
		for _, transaction := range tree.Transactions {
			for _, pkg := range transaction {
				if pkg.Name == "" || pkg.Repository == "" || !filepath.IsLocal(pkg.Location) || !rpmChecksum.MatchString(pkg.Checksum) {
					return fmt.Sprintf("the entry of the package %q is damaged", pkg.Name)
				}
			}
		}
	}
	return ""
}

// Compare orders two releases of one package as rpm does.
func (p RPMPackage) Compare(other RPMPackage) int {
	return cmp.Or(cmp.Compare(p.Epoch, other.Epoch), compareRPMVersions(p.Version, other.Version), compareRPMVersions(p.Release, other.Release))
}

// rpmSegment matches the parts of a version. All between them only separates.
var rpmSegment = regexp.MustCompile(`[0-9]+|[a-zA-Z]+|[~^]`)

// The kinds of segments, from the oldest.
const (
	preRelease = iota
	endOfVersion
	snapshot
	letters
	number
)

func compareRPMVersions(a, b string) int {
	left, right := append(rpmSegment.FindAllString(a, -1), ""), append(rpmSegment.FindAllString(b, -1), "")
	for i := range min(len(left), len(right)) {
		if order := compareSegments(left[i], right[i]); order != 0 {
			return order
		}
	}
	return 0
}

func compareSegments(a, b string) int {
	if order := cmp.Compare(kindOfSegment(a), kindOfSegment(b)); order != 0 || kindOfSegment(a) != number {
		return cmp.Or(order, strings.Compare(a, b))
	}
	a, b = strings.TrimLeft(a, "0"), strings.TrimLeft(b, "0")
	return cmp.Or(cmp.Compare(len(a), len(b)), strings.Compare(a, b))
}

func kindOfSegment(segment string) int {
	switch {
	case segment == "~":
		return preRelease
	case segment == "":
		return endOfVersion
	case segment == "^":
		return snapshot
	case segment[0] > '9':
		return letters
	}
	return number
}
