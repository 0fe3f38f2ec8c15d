package lock

import (
	"fmt"
	"path/filepath"
	"regexp"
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
