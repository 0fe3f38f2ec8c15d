// Package tomlfile reads the TOML that users write: strictly, with all mistakes at once,
// and with the line of every value.
package tomlfile

import (
	"slices"

	"github.com/pelletier/go-toml/v2"
	"github.com/pelletier/go-toml/v2/unstable"

	"imgbuild/internal/text/problem"
)

// Value is a TOML value that knows its line. The library's decoder forgets lines and
// stops at the first wrong type, so files are decoded from this tree instead.
type Value struct {
	Kind unstable.Kind // Table for every table, Array for every array
	Line int
	Text string // of a scalar: a string's content, or anything else as it was written

	Items  []*Value
	Keys   []string // in the file's order
	Fields map[string]*Value
}

func newTable(line int) *Value {
	return &Value{Kind: unstable.Table, Line: line, Fields: map[string]*Value{}}
}

func (v *Value) set(key string, field *Value) {
	v.Keys = append(v.Keys, key)
	v.Fields[key] = field
}

// descend follows a dotted key, making the tables that it implies.
func (v *Value) descend(keys []string, line int) *Value {
	for _, key := range keys {
		if v.Fields[key] == nil {
			v.set(key, newTable(line))
		}
		v = v.Fields[key]
		if v.Kind == unstable.Array {
			v = v.Items[len(v.Items)-1]
		}
	}
	return v
}

// Empty says whether the value asks for nothing.
func (v *Value) Empty() bool {
	for _, field := range v.Fields {
		if !field.Empty() {
			return false
		}
	}
	return len(v.Items) == 0 && (v.Text == "" || v.Kind == unstable.Bool && v.Text == "false")
}

type treeBuilder struct {
	parser   unstable.Parser
	lineEnds []int
}

// Parse checks the syntax of UTF-8 text and returns its top table.
func Parse(file string, text []byte, limits Limits) (*Value, error) {
	if err := limits.check(text); err != nil {
		return nil, problem.List{problem.At(file, 0, "", err)}
	}
	// Only the decoder knows the rules on repeated keys and tables. Below, they hold.
	if err := toml.Unmarshal(text, new(any)); err != nil {
		return nil, syntaxProblem(file, text, err)
	}
	var b treeBuilder
	for offset, char := range text {
		if char == '\n' {
			b.lineEnds = append(b.lineEnds, offset)
		}
	}
	b.parser.Reset(text)
	root := newTable(0)
	current := root
	for b.parser.NextExpression() {
		switch node := b.parser.Expression(); node.Kind {
		case unstable.KeyValue:
			b.assign(current, node)
		case unstable.Table:
			current = root.descend(b.key(node))
		case unstable.ArrayTable:
			keys, line := b.key(node)
			parent, last := root.descend(keys[:len(keys)-1], line), keys[len(keys)-1]
			if parent.Fields[last] == nil {
				parent.set(last, &Value{Kind: unstable.Array, Line: line})
			}
			current = newTable(line)
			parent.Fields[last].Items = append(parent.Fields[last].Items, current)
		}
	}
	return root, b.parser.Error()
}

func (b *treeBuilder) line(node *unstable.Node) int {
	before, _ := slices.BinarySearch(b.lineEnds, int(node.Raw.Offset))
	return before + 1
}

func (b *treeBuilder) key(node *unstable.Node) (keys []string, line int) {
	for parts := node.Key(); parts.Next(); {
		keys, line = append(keys, string(parts.Node().Data)), b.line(parts.Node())
	}
	return keys, line
}

func (b *treeBuilder) assign(table *Value, node *unstable.Node) {
	keys, line := b.key(node)
	table.descend(keys[:len(keys)-1], line).set(keys[len(keys)-1], b.value(node.Value(), line))
}

func (b *treeBuilder) value(node *unstable.Node, line int) *Value {
	if node.Raw.Length > 0 {
		line = b.line(node)
	}
	switch node.Kind {
	case unstable.InlineTable:
		table := newTable(line)
		for children := node.Children(); children.Next(); {
			b.assign(table, children.Node())
		}
		return table
	case unstable.Array:
		array := &Value{Kind: unstable.Array, Line: line}
		for children := node.Children(); children.Next(); {
			array.Items = append(array.Items, b.value(children.Node(), line))
		}
		return array
	}
	return &Value{Kind: node.Kind, Line: line, Text: string(node.Data)}
}
