package lock

import (
	"bytes"
	"encoding/json"
	"fmt"
	"regexp"
	"slices"

	"imgbuild/internal/osimage/cpuarch"
	"imgbuild/internal/sys/atomicfile"
	"imgbuild/internal/sys/jsonfile"
	"imgbuild/internal/text/problem"
	"imgbuild/internal/text/textfile"
)

// DefaultFile is the lock that commands use when it is in the current folder.
const DefaultFile = "imgbuild.lock"

// maxSize is the size of some 40,000 packages.
const maxSize = 8 << 20

const remake = "restore it, or make it again with 'imgbuild lock --update'"

// These values reach file names and apt's arguments.
var (
	sha256Hex   = regexp.MustCompile(`^[0-9a-f]{64}$`)
	packageWord = regexp.MustCompile(`^[0-9a-zA-Z][0-9a-zA-Z.+~:-]*$`)
)

// Read reads a lock file.
func Read(path string) (Lock, error) {
	text, err := textfile.Read(path, maxSize)
	if err != nil {
		return Lock{}, err
	}
	var pinned Lock
	if err := json.Unmarshal(text, &pinned); err != nil {
		return Lock{}, problem.Problem{File: path, Cause: fmt.Sprintf("this is not a lock (%v)", err), Remedy: remake}
	}
	if pinned.Version > Version {
		return Lock{}, problem.Problem{File: path, Field: "version", Remedy: "use the imgbuild release that wrote it",
			Cause: fmt.Sprintf("the lock has format version %d, and this release reads up to %d", pinned.Version, Version)}
	}
	for _, section := range append([]Lock{pinned}, pinned.Others...) {
		if damage := section.damage(); damage != "" {
			return Lock{}, problem.Problem{File: path, Cause: damage, Remedy: remake}
		}
	}
	return pinned, nil
}

func (l Lock) damage() string {
	d := l.Debian
	sets := [][]Package{d.Tools, d.System, d.Kernel, d.Initramfs, d.Parts}
	if len(l.RPM.Trees) > 0 {
		sets = [][]Package{d.Parts}
	}
	if l.Version < 1 || !slices.Contains(cpuarch.Names, l.Arch) || l.Created.IsZero() || len(l.Kubernetes.Programs) == 0 && l.Kubernetes.Source != BundledKubernetes ||
		slices.ContainsFunc(sets, func(set []Package) bool { return len(set) == 0 }) {
		return "this is not a whole lock"
	}
	for _, pkg := range d.Downloads() {
		if !packageWord.MatchString(pkg.Name) || !packageWord.MatchString(pkg.Version) || !sha256Hex.MatchString(pkg.SHA256) {
			return fmt.Sprintf("the entry of the package %q is damaged", pkg.Name)
		}
	}
	for _, program := range l.Kubernetes.Programs {
		if !sha256Hex.MatchString(program.SHA256) {
			return fmt.Sprintf("the entry of the program %q is damaged", program.Name)
		}
	}
	return l.RPM.damage()
}

// Write replaces a lock file, even a damaged one, but no other kind of file.
func (l Lock) Write(path string) error {
	if old, err := textfile.Read(path, maxSize); err == nil && !mayBeLock(bytes.TrimSpace(old)) {
		return problem.Problem{File: path, Cause: "this is not a lock", Remedy: "name another file, or remove this one"}
	}
	return jsonfile.Write(atomicfile.Follow(path), l.AsStored(), 0o644)
}

// AsStored has the architectures in an order that does not depend on which was built last.
func (l Lock) AsStored() Lock {
	if len(l.Others) > 0 {
		l, _ = l.For(l.Sections()[0].Arch)
		l.Version = Version
	}
	return l
}

// mayBeLock holds for a lock, an empty file, and a lock that is cut short or has a merge conflict.
func mayBeLock(text []byte) bool {
	var fields map[string]json.RawMessage
	if json.Unmarshal(text, &fields) == nil {
		return len(fields) == 0 || fields["request"] != nil && fields["kubernetes"] != nil
	}
	return len(text) == 0 || text[0] == '{'
}
