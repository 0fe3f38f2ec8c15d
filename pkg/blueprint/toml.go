package blueprint

import (
	"bytes"
	"cmp"
	"errors"
	"fmt"
	"regexp"
	"slices"
	"strings"

	"github.com/pelletier/go-toml/v2"
	"github.com/pelletier/go-toml/v2/unstable"

	"imgbuild/internal/problem"
	"imgbuild/internal/textfile"
)

// value is a TOML value that knows its line. The library's decoder forgets lines and
// stops at the first wrong type, so blueprints are decoded from this tree instead.
type value struct {
	kind unstable.Kind // Table for every table, Array for every array
	line int
	text string // of a scalar: a string's content, or anything else as it was written

	items  []*value
	keys   []string // in the file's order
	fields map[string]*value
}

func newTable(line int) *value {
	return &value{kind: unstable.Table, line: line, fields: map[string]*value{}}
}

func (v *value) set(key string, field *value) {
	v.keys = append(v.keys, key)
	v.fields[key] = field
}

// descend follows a dotted key, making the tables that it implies.
func (v *value) descend(keys []string, line int) *value {
	for _, key := range keys {
		if v.fields[key] == nil {
			v.set(key, newTable(line))
		}
		if v = v.fields[key]; v.kind == unstable.Array {
			v = v.items[len(v.items)-1]
		}
	}
	return v
}

// empty says whether the value asks for nothing.
func (v *value) empty() bool {
	for _, field := range v.fields {
		if !field.empty() {
			return false
		}
	}
	return len(v.items) == 0 && (v.text == "" || v.kind == unstable.Bool && v.text == "false")
}

// maxValues bounds the decoder's time, which grows with the square of the number of keys.
const maxValues = 20_000

// countValues counts the keys and values up to the first syntax error.
func countValues(text []byte) int {
	var count func(node *unstable.Node) int
	count = func(node *unstable.Node) int {
		total := 1
		if node.Kind == unstable.KeyValue {
			total = 0 // it only pairs its children
		}
		for children := node.Children(); children.Next(); {
			total += count(children.Node())
		}
		return total
	}
	var parser unstable.Parser
	parser.Reset(text)
	total := 0
	for total <= maxValues && parser.NextExpression() {
		total += count(parser.Expression())
	}
	return total
}

type treeBuilder struct {
	parser   unstable.Parser
	lineEnds []int
}

func parseTOML(file string, text []byte) (*value, error) {
	if countValues(text) > maxValues {
		return nil, problem.List{{
			File:   file,
			Cause:  fmt.Sprintf("the file is past the limit of %d keys and values", maxValues),
			Remedy: "check that it is the file you meant",
		}}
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
			if parent.fields[last] == nil {
				parent.set(last, &value{kind: unstable.Array, line: line})
			}
			current = newTable(line)
			parent.fields[last].items = append(parent.fields[last].items, current)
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

func (b *treeBuilder) assign(table *value, node *unstable.Node) {
	keys, line := b.key(node)
	table.descend(keys[:len(keys)-1], line).set(keys[len(keys)-1], b.value(node.Value(), line))
}

func (b *treeBuilder) value(node *unstable.Node, line int) *value {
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
		array := &value{kind: unstable.Array, line: line}
		for children := node.Children(); children.Next(); {
			array.items = append(array.items, b.value(children.Node(), line))
		}
		return array
	}
	return &value{kind: node.Kind, line: line, text: string(node.Data)}
}

// syntaxRemedies recognise the usual slips by the line that they are on.
var syntaxRemedies = []struct {
	line   *regexp.Regexp
	remedy string
}{
	{regexp.MustCompile(`^\s*[\w.-]+/[\w./-]*\s*=`), `put a key that has a '/' in double quotes, as in "example.com/rack" = "a1"`},
	{regexp.MustCompile(`=\s*"[^"]*\\[^"\\nt]`), "put text that has a backslash in single quotes"},
	{regexp.MustCompile(`^\s*([\w.-]+\s*:|\{|---)`), "a blueprint is TOML: write key = value"},
	{regexp.MustCompile(`^[^=]+=\s*[^\s"'\[{]`), "put the value in double quotes"},
}

func syntaxProblem(file string, text []byte, err error) error {
	found := problem.Problem{
		File:   file,
		Cause:  "this is not valid TOML (" + strings.TrimPrefix(err.Error(), "toml: ") + ")",
		Remedy: "check the quotes, commas and brackets on this line and the one before",
	}
	var line []byte
	var decodeErr *toml.DecodeError
	if errors.As(err, &decodeErr) {
		found.Line, _ = decodeErr.Position()
		if lines := bytes.Split(text, []byte("\n")); found.Line >= 1 && found.Line <= len(lines) {
			line = lines[found.Line-1]
		}
	}
	if strings.Contains(err.Error(), "already") {
		found.Remedy = "write each key and each [table] once; an entry of a list has double brackets, as in [[packages]]"
		return problem.List{found}
	}
	for _, known := range syntaxRemedies {
		if known.line.Match(line) {
			found.Remedy = known.remedy
			break
		}
	}
	found.Remedy = cmp.Or(textfile.PasteRemedy(text, found.Line), found.Remedy)
	return problem.List{found}
}
