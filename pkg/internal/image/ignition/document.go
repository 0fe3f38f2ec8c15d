package ignition

import (
	"bytes"
	"encoding/json"
	"strings"

	"go.yaml.in/yaml/v3"

	"imgbuild/internal/text/problem"
	"imgbuild/pkg/internal/input/yamlfile"
)

// Both formats are read into a tree of yaml.Node, which knows its lines. The libraries get
// their input from that tree: on their own they miss unknown keys behind an alias, and
// stop at the first value of a wrong type.

func (c *Config) readDocument(text []byte) bool {
	read := yamlfile.YAMLTrees
	if looksLikeJSON(text) {
		read = yamlfile.JSONTrees
	}
	roots, err := read(c.file, text, yamlfile.Limits{Bytes: maxExpanded, Values: maxValues, Depth: maxDepth})
	switch {
	case err != nil:
	case len(roots) == 0:
		err = problem.New("the file is empty", butaneHeader)
	case len(roots) > 1:
		err = problem.Problem{Line: roots[1].Line, Cause: "a second YAML document starts here, and Butane reads only the first",
			Remedy: "put each in a file of its own"}
	case roots[0].Kind != yaml.MappingNode:
		err = problem.New("this is not a Butane or an Ignition config", butaneHeader)
	}
	if err != nil {
		found := problem.Of(err)
		found.File = c.file
		c.problems = append(c.problems, c.within(found))
		return false
	}
	c.root = roots[0]
	quoteStrings(c.root)
	return true
}

// quoteStrings gives all strings the one style in which the library writes every string back unchanged.
func quoteStrings(node *yaml.Node) {
	node.Style = 0
	if node.Tag == "!!str" {
		node.Style = yaml.DoubleQuotedStyle
	}
	for _, child := range node.Content {
		quoteStrings(child)
	}
}

// writeJSON spells a tree as JSON, with its keys renamed.
func writeJSON(out *bytes.Buffer, node *yaml.Node, rename *strings.Replacer) {
	switch node.Kind {
	case yaml.MappingNode, yaml.SequenceNode:
		mapping := node.Kind == yaml.MappingNode
		brackets := "[]"
		if mapping {
			brackets = "{}"
		}
		out.WriteByte(brackets[0])
		for i, child := range node.Content {
			if mapping && i%2 == 1 {
				out.WriteByte(':')
			} else if i > 0 {
				out.WriteByte(',')
			}
			if mapping && i%2 == 0 {
				child = textNode(rename.Replace(child.Value), 0)
			}
			writeJSON(out, child, rename)
		}
		out.WriteByte(brackets[1])
	default:
		var scalar any
		if node.Decode(&scalar) != nil || json.NewEncoder(out).Encode(scalar) != nil {
			out.WriteString("null")
		}
	}
}
