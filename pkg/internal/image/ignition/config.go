// Package ignition reads Butane and Ignition files into Ignition spec 3.5, refuses what a
// node would not honour, and merges the results.
package ignition

import (
	"bytes"
	"cmp"
	"encoding/json"
	"fmt"
	"path/filepath"
	"regexp"

	"github.com/coreos/ignition/v2/config/v3_5/types"
	"github.com/dustin/go-humanize"
	"go.yaml.in/yaml/v3"

	"imgbuild/internal/text/problem"
	"imgbuild/internal/text/textfile"
)

// Limits, all far above what fits into an image.
const (
	// MaxSize is the size of the largest file.
	MaxSize = 4 << 20
	// maxExpanded bounds a file with its aliases expanded, and its local includes.
	maxExpanded = 16 << 20
	// maxValues bounds the number of keys and values, with aliases expanded.
	maxValues = 100_000
	// maxDepth bounds the nesting of values. The schemas need 8 levels.
	maxDepth = 32
	// maxNesting bounds the nesting of configs that are merged inline.
	maxNesting = 4
	// maxChildren bounds the number of those configs in one file.
	maxChildren = 64
)

// Kind is a file format.
type Kind string

// The formats.
const (
	KindButane   Kind = "butane"
	KindIgnition Kind = "ignition"
)

// Base is the kind of system that a config is checked for.
type Base int

// The bases. All of Ignition's and Butane's keys work on CoreOS.
const (
	Debian Base = iota
	RPM
	CoreOS
)

// Config is a checked file.
type Config struct {
	// Notices tell of things that work, but perhaps not as the author expects.
	Notices problem.List

	base Base
	file string
	// filesDir is where local includes start.
	filesDir string
	kind     Kind
	// variant and version are what the file declares. Only Butane has a variant.
	variant, version string
	// parent is the place of a config that is merged inline into another.
	parent *problem.Problem
	root   *yaml.Node
	spec   types.Config
	// children are the configs that this one merges inline.
	children []*Config
	problems problem.List
}

var (
	butaneKey = regexp.MustCompile(`(?mi)^[ \t{]*["']?variant["']?[ \t]*:|^(storage|systemd|passwd|ignition|kernel_arguments)[ \t]*:`)
	// jsonStart skips comments and a Markdown fence, so that the error is JSON's.
	jsonStart = regexp.MustCompile("^(\\s*(#|//|/\\*|```).*\n)*\\s*\\{\\s*")
	jsonKey   = regexp.MustCompile(`"(ignition|variant|storage|systemd|passwd)"\s*:`)
)

// Recognize tells by content whether text is meant as Butane or Ignition, valid or not.
func Recognize(text []byte) bool {
	if looksLikeJSON(text) {
		return jsonKey.Match(text)
	}
	return butaneKey.Match(text)
}

// KindOf tells the two formats apart. JSON is YAML too, so it can be Butane.
func KindOf(text []byte) Kind {
	var header struct{ Variant json.RawMessage }
	if looksLikeJSON(text) && (json.Unmarshal(text, &header) != nil || header.Variant == nil) {
		return KindIgnition
	}
	return KindButane
}

func looksLikeJSON(text []byte) bool {
	start := jsonStart.Find(text)
	// Butane in YAML's flow style starts with a brace too.
	return start != nil && !bytes.HasPrefix(text[len(start):], []byte("variant"))
}

// Reader reads Butane and Ignition files, told apart by content. Its errors list all that is wrong with a file.
type Reader struct {
	Base Base
	// FilesDir is where local includes start. Without it they start at each file's own folder.
	FilesDir string
}

// Read reads a file whose local includes lie beside it.
func Read(base Base, path string) (*Config, error) { return Reader{Base: base}.Read(path) }

// Read reads the file at path.
func (r Reader) Read(path string) (*Config, error) {
	text, err := textfile.Read(path, MaxSize)
	if err != nil {
		return nil, err
	}
	return r.Parse(path, text)
}

// Parse is Read for text that is decoded already.
func (r Reader) Parse(path string, text []byte) (*Config, error) {
	if err := CheckOtherUserData(text); err != nil {
		return nil, problem.List{problem.At(path, 0, "", err)}
	}
	c := &Config{base: r.Base, file: path, filesDir: cmp.Or(r.FilesDir, filepath.Dir(path))}
	c.parse(text, &budget{bytes: maxExpanded, configs: maxChildren}, 0)
	if err := c.problems.Err(); err != nil {
		return nil, err
	}
	return c, nil
}

// budget is what the inline configs of one file may still use.
type budget struct{ bytes, configs int }

func (c *Config) parse(text []byte, left *budget, nesting int) {
	if !c.readDocument(text) {
		return
	}
	translate := c.translateIgnition
	c.kind = KindOf(text)
	if c.kind == KindButane {
		translate = c.translateButane
	}
	if c.kind == KindButane && c.parent != nil {
		c.fail(nil, "Ignition merges only JSON, and this is Butane", "pass it with its own --butane")
		return
	}
	if !translate() {
		c.spec = approximate(c.root)
	}
	if c.base != CoreOS {
		c.checkSupport()
	}
	c.parseChildren(left, nesting)
}

func (c *Config) parseChildren(left *budget, nesting int) {
	var remote []types.Resource
	for i, resource := range c.spec.Ignition.Config.Merge {
		at := location{"ignition", "config", "merge", i}
		if !isInline(resource) {
			remote = append(remote, resource)
			c.note(at, "the node fetches this config at first boot, so it is not checked here, and it overrides all other files and flags", "")
			continue
		}
		data, err := Contents(resource)
		left.bytes -= len(data)
		left.configs--
		if nesting >= maxNesting || left.bytes < 0 || left.configs < 0 {
			c.fail(at, fmt.Sprintf("inline configs are limited to %d, in %d levels, with %s in all", maxChildren, maxNesting, humanize.IBytes(maxExpanded)),
				"pass each with its own --ignition")
			return
		}
		if err == nil {
			data, err = textfile.Decode(data)
		}
		if err != nil {
			c.report(at, err)
			continue
		}
		place := c.problemAt(at, "", "")
		child := &Config{base: c.base, file: c.file, filesDir: c.filesDir, parent: &place}
		child.parse(data, left, nesting+1)
		c.children = append(c.children, child)
		c.problems = append(c.problems, child.problems...)
		c.Notices = append(c.Notices, child.Notices...)
	}
	c.spec.Ignition.Config.Merge = remote
}

// Spec returns the config in spec 3.5. The configs that it merges inline are merged
// already: left to the node, they would override the files and flags that follow this one.
func (c *Config) Spec() types.Config {
	spec := c.spec
	for _, child := range c.children {
		spec = Merge(spec, child.Spec())
	}
	return spec
}
