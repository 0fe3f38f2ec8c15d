package ignition

import (
	"fmt"
	"iter"
	"slices"
	"strings"

	butaneutil "github.com/coreos/butane/config/util"
	"go.yaml.in/yaml/v3"

	"imgbuild/internal/text/problem"
)

// location leads to a value by keys (string), indices (int) and unit names (named). Keys
// may be in Ignition's spelling also when the file is Butane.
type location []any

// named picks the item of a list by its name. Butane puts the mount units that it makes
// in front of the file's own, so a unit's index does not lead back to it.
type named string

func (l location) with(steps ...any) location { return slices.Concat(l, steps) }

// problemAt describes a place, on the line of the nearest value that the file has.
func (c *Config) problemAt(at location, cause, remedy string) problem.Problem {
	var name strings.Builder
	node, line := c.root, 0
	for _, step := range at {
		if unit, byName := step.(named); byName {
			step = slices.IndexFunc(items(node), func(item *yaml.Node) bool { return text(item, "name") == string(unit) })
		}
		switch step := step.(type) {
		case int:
			if step < 0 || step >= len(items(node)) {
				return c.generated(name.String(), line, cause, remedy)
			}
			node = node.Content[step]
			line = node.Line
			fmt.Fprintf(&name, "[%d]", step)
		default:
			key := fmt.Sprint(step)
			if c.kind == KindButane && valueOf(node, key) == nil {
				key = butaneutil.Snake(key)
			}
			if i := keyIndex(node, key); i >= 0 {
				line = node.Content[i].Line
			}
			node = valueOf(node, key)
			name.WriteString("." + key)
		}
	}
	return c.within(problem.Problem{File: c.file, Line: line, Field: strings.TrimPrefix(name.String(), "."), Cause: cause, Remedy: remedy})
}

// generated describes an item of a list that Butane made, not the author.
func (c *Config) generated(list string, line int, cause, remedy string) problem.Problem {
	if list == ".storage.files" || list == ".storage.links" {
		return c.problemAt(location{"storage", "trees"}, cause, remedy)
	}
	return c.within(problem.Problem{File: c.file, Line: line, Field: strings.TrimPrefix(list, "."), Cause: cause, Remedy: remedy})
}

// within moves a problem of an inline config to the line that holds that config.
func (c *Config) within(p problem.Problem) problem.Problem {
	if c.parent != nil {
		p.Line, p.Field = c.parent.Line, strings.TrimSuffix(c.parent.Field+"."+p.Field, ".")
	}
	return p
}

func (c *Config) fail(at location, cause, remedy string) {
	c.problems = append(c.problems, c.problemAt(at, cause, remedy))
}

func (c *Config) note(at location, cause, remedy string) {
	c.Notices = append(c.Notices, c.problemAt(at, cause, remedy))
}

func (c *Config) report(at location, err error) {
	if err != nil {
		found := problem.At("", 0, "", err)
		c.fail(at, found.Cause, found.Remedy)
	}
}

// The functions below take nil, and nodes of the wrong kind, as empty.

func pairs(mapping *yaml.Node) iter.Seq2[*yaml.Node, *yaml.Node] {
	return func(yield func(key, value *yaml.Node) bool) {
		if mapping == nil || mapping.Kind != yaml.MappingNode {
			return
		}
		for pair := range slices.Chunk(mapping.Content, 2) {
			if !yield(pair[0], pair[1]) {
				return
			}
		}
	}
}

func items(sequence *yaml.Node) []*yaml.Node {
	if sequence == nil || sequence.Kind != yaml.SequenceNode {
		return nil
	}
	return sequence.Content
}

func keyIndex(mapping *yaml.Node, name string) int {
	index := 0
	for key := range pairs(mapping) {
		if key.Value == name {
			return index
		}
		index += 2
	}
	return -1
}

func valueOf(mapping *yaml.Node, name string) *yaml.Node {
	if i := keyIndex(mapping, name); i >= 0 {
		return mapping.Content[i+1]
	}
	return nil
}

func text(mapping *yaml.Node, name string) string {
	if value := valueOf(mapping, name); value != nil && !isNull(value) {
		return value.Value
	}
	return ""
}

func isNull(node *yaml.Node) bool { return node.ShortTag() == "!!null" }

func textNode(value string, line int) *yaml.Node {
	return &yaml.Node{Kind: yaml.ScalarNode, Tag: "!!str", Style: yaml.DoubleQuotedStyle, Value: value, Line: line}
}
