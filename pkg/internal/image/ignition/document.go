package ignition

import (
	"bytes"
	"cmp"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"regexp"
	"strconv"
	"strings"

	"gopkg.in/yaml.v3"

	"imgbuild/internal/text/problem"
	"imgbuild/internal/text/textfile"
)

// Both formats are read into a tree of yaml.Node, which knows its lines. The libraries get
// their input from that tree: on their own they miss unknown keys behind an alias, and
// stop at the first value of a wrong type.

var errTooLarge = problem.New(
	fmt.Sprintf("with its aliases expanded, the file is past the limit of %d values, %d levels or %s", maxValues, maxDepth, textfile.Size(maxExpanded)),
	"check for an alias that repeats other aliases, and let the node fetch large content from a URL")

func (c *Config) readDocument(text []byte) bool {
	read := readYAML
	if looksLikeJSON(text) {
		read = readJSON
	}
	root, line, err := read(text)
	if err == nil {
		root, err = (&expander{}).expand(root, 0)
	}
	if err == nil && root.Kind != yaml.MappingNode {
		err = problem.New("this is not a Butane or an Ignition config", butaneHeader)
	}
	if err != nil {
		c.problems = append(c.problems, c.within(problem.At(c.file, line, "", err)))
		return false
	}
	c.root = root
	return true
}

var yamlLine = regexp.MustCompile(`^yaml: (?:line (\d+): )?`)

func readYAML(text []byte) (root *yaml.Node, line int, err error) {
	for decoder := yaml.NewDecoder(bytes.NewReader(text)); ; {
		var document yaml.Node
		switch err := decoder.Decode(&document); {
		case errors.Is(err, io.EOF) && root == nil:
			return nil, 0, problem.New("the file is empty", butaneHeader)
		case errors.Is(err, io.EOF):
			return root, 0, nil
		case err != nil:
			if match := yamlLine.FindStringSubmatch(err.Error()); match != nil {
				line, _ = strconv.Atoi(match[1])
			}
			if strings.Contains(err.Error(), "unknown anchor") { // That message quotes the value.
				return nil, line, problem.New("a value starts with * and is no alias of an anchor", "put it in quotes")
			}
			return nil, line, problem.New("this is not valid YAML ("+yamlLine.ReplaceAllString(err.Error(), "")+")",
				cmp.Or(textfile.PasteRemedy(text, line), "check the indentation (spaces, never tabs) and the quotes near this line"))
		case isNull(document.Content[0]):
		case root != nil:
			return nil, document.Line, problem.New("a second YAML document starts here, and Butane reads only the first",
				"put each in a file of its own")
		default:
			root = document.Content[0]
		}
	}
}

func readJSON(text []byte) (root *yaml.Node, line int, err error) {
	var syntax *json.SyntaxError
	if err := json.Unmarshal(text, new(json.RawMessage)); errors.As(err, &syntax) {
		line = 1 + bytes.Count(text[:max(syntax.Offset-1, 0)], []byte("\n"))
		return nil, line, problem.New("this is not valid JSON ("+syntax.Error()+")",
			cmp.Or(textfile.PasteRemedy(text, line), "check the quotes and brackets near this line; JSON has no comments, and no comma after a last item"))
	}
	reader := jsonReader{Decoder: json.NewDecoder(bytes.NewReader(text)), text: text, line: 1}
	reader.UseNumber()
	root, err = reader.value()
	return root, 0, err
}

type jsonReader struct {
	*json.Decoder
	text []byte
	// line is that of the byte at offset.
	line, offset int
	values       int
}

func (r *jsonReader) value() (*yaml.Node, error) {
	if r.values++; r.values > maxValues {
		return nil, errTooLarge
	}
	token, err := r.Token()
	if err != nil {
		return nil, err
	}
	end := int(r.InputOffset())
	r.line, r.offset = r.line+bytes.Count(r.text[r.offset:end], []byte("\n")), end
	node := &yaml.Node{Kind: yaml.ScalarNode, Line: r.line}
	switch token := token.(type) {
	case nil:
		node.Value = "null"
	case string:
		node.Tag, node.Value = "!!str", token
	case json.Delim:
		if node.Kind = yaml.SequenceNode; token == '{' {
			node.Kind = yaml.MappingNode
		}
		for r.More() {
			child, err := r.value()
			if err != nil {
				return nil, err
			}
			node.Content = append(node.Content, child)
		}
		_, err = r.Token()
	default:
		node.Value = fmt.Sprint(token)
	}
	return node, err
}

// expander copies a tree, with its aliases and "<<" keys resolved.
type expander struct{ values, bytes int }

func (e *expander) expand(node *yaml.Node, depth int) (*yaml.Node, error) {
	if node.Kind == yaml.AliasNode {
		node = node.Alias
	}
	e.values++
	e.bytes += len(node.Value)
	if e.values > maxValues || e.bytes > maxExpanded || depth > maxDepth {
		return nil, errTooLarge
	}
	plain := &yaml.Node{Kind: node.Kind, Tag: node.ShortTag(), Value: node.Value, Line: node.Line}
	if plain.Tag == "!!str" {
		// The one style in which the library writes every string back unchanged.
		plain.Style = yaml.DoubleQuotedStyle
	}
	for _, child := range node.Content {
		expanded, err := e.expand(child, depth+1)
		if err != nil {
			return nil, err
		}
		plain.Content = append(plain.Content, expanded)
	}
	if plain.Kind == yaml.MappingNode {
		resolveMerges(plain)
	}
	return plain, nil
}

// resolveMerges gives a mapping the keys of its "<<" values that it lacks.
func resolveMerges(mapping *yaml.Node) {
	var own, inherited []*yaml.Node
	seen := map[string]bool{}
	for key, value := range pairs(mapping) {
		switch {
		case key.Tag == "!!merge" && value.Kind == yaml.MappingNode:
			inherited = append(inherited, value)
		case key.Tag == "!!merge" && value.Kind == yaml.SequenceNode:
			inherited = append(inherited, value.Content...)
		default:
			own, seen[key.Value] = append(own, key, value), true
		}
	}
	for _, source := range inherited {
		for key, value := range pairs(source) {
			if !seen[key.Value] {
				own, seen[key.Value] = append(own, key, value), true
			}
		}
	}
	mapping.Content = own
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
