package blueprint

import (
	"bytes"
	"cmp"
	"path/filepath"
	"slices"
	"strings"

	"imgbuild/blueprints"
	"imgbuild/internal/stack"
	"imgbuild/internal/text/problem"
	"imgbuild/internal/text/textfile"
	"imgbuild/pkg/internal/input/tomlfile"
	"imgbuild/pkg/nodeconfig"
)

// maxSize is the size of the largest blueprint file.
const maxSize = 4 << 20

// maxValues is the most keys and values in one.
const maxValues = 20_000

// Load returns the role's blueprint with the one at path, if any, laid over it. Its error
// lists all that is wrong with the file.
func Load(role nodeconfig.Role, path string) (*Blueprint, error) { return LoadFor("", role, path) }

// LoadFor is Load for a base that goes before the blueprint's own, unless it is empty.
func LoadFor(distro string, role nodeconfig.Role, path string) (*Blueprint, error) {
	if _, err := nodeconfig.ParseRole(string(role)); err != nil {
		return nil, err
	}
	name := string(role) + ".toml"
	text, err := blueprints.Files.ReadFile(name)
	if err != nil {
		return nil, err
	}
	base, err := Parse("built-in "+name, text)
	if err != nil {
		return nil, err
	}
	base.Distro, base.Kubernetes.Version = cmp.Or(distro, base.Distro), stack.Default().Kubernetes
	if path == "" {
		return base, nil
	}
	if text, err = textfile.Read(path, maxSize); err != nil {
		return nil, err
	}
	over, err := ParseFor(distro, path, text)
	if err != nil {
		return nil, err
	}
	return merge(base, over), nil
}

// Parse checks and normalises one blueprint, with no role's beneath it. Text is UTF-8.
// Path names the file in messages and is the starting point of relative paths in it.
func Parse(path string, text []byte) (*Blueprint, error) { return ParseFor("", path, text) }

// ParseFor is Parse for a base that goes before the blueprint's own, unless it is empty.
func ParseFor(distro, path string, text []byte) (*Blueprint, error) {
	if len(bytes.TrimSpace(text)) == 0 {
		return nil, problem.List{{File: path, Cause: "the file is empty", Remedy: "check that it was saved"}}
	}
	dir, err := filepath.Abs(filepath.Dir(path))
	if err != nil {
		return nil, err
	}
	document, err := tomlfile.Parse(path, text, tomlfile.Limits{Values: maxValues, Keys: maxValues})
	if err != nil {
		return nil, err
	}
	blueprint := &Blueprint{}
	r := newReader(path, dir)
	r.distro = distro
	r.Decode(document, blueprint)
	r.check(blueprint)
	if err := r.Problems.Err(); err != nil {
		return nil, err
	}
	blueprint.origins = r.origins()
	blueprint.Distro = cmp.Or(distro, blueprint.Distro)
	return blueprint, nil
}

// origin is where a value was written.
type origin struct {
	field, value string
	file         string
	line         int
}

// Where finds a value for an error that shows only later, such as a package that does not
// exist. Field is a key without indices, like "packages" or "customizations.user.groups",
// and covers the keys below it. Without such a value it finds the field, or else the file.
func (b *Blueprint) Where(field, value string) (file string, line int) {
	for _, anyValue := range []bool{false, true} {
		for _, o := range b.origins {
			if (o.field == field || strings.HasPrefix(o.field, field+".")) && (anyValue || o.value == value) {
				return o.file, o.line
			}
		}
	}
	if len(b.origins) > 0 {
		return b.origins[0].file, 0
	}
	return "", 0
}

// SetsKubernetesVersion reports whether a file names the version. Otherwise a lock's goes before the default.
func (b *Blueprint) SetsKubernetesVersion() bool {
	return slices.ContainsFunc(b.origins, func(o origin) bool { return o.field == "kubernetes.version" })
}
