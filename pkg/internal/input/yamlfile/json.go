package yamlfile

import (
	"bytes"
	"cmp"
	"encoding/json"
	"errors"
	"fmt"

	"go.yaml.in/yaml/v3"

	"imgbuild/internal/text/problem"
	"imgbuild/internal/text/textfile"
)

// JSONTrees is YAMLTrees for JSON, which the YAML library does not read in full.
func JSONTrees(file string, text []byte, limits Limits) (roots []*yaml.Node, err error) {
	r := jsonReader{Decoder: json.NewDecoder(bytes.NewReader(text)), text: text, line: 1, limits: limits}
	r.UseNumber()
	for len(bytes.TrimSpace(text[r.offset:])) > 0 {
		start := r.offset
		root, err := r.value(0)
		if _, tooLarge := errors.AsType[problem.Problem](err); tooLarge {
			return roots, problem.At(file, r.line, "", err)
		} else if err != nil {
			return roots, jsonProblem(file, text, start)
		}
		if root.Tag != "!!null" {
			roots = append(roots, root)
		}
		r.advance()
	}
	return roots, nil
}

// jsonProblem places the mistake in the value that begins at start.
func jsonProblem(file string, text []byte, start int) error {
	offset := len(text)
	if syntax, ok := errors.AsType[*json.SyntaxError](json.Unmarshal(text[start:], new(json.RawMessage))); ok {
		offset = start + max(int(syntax.Offset)-1, 0)
	}
	line := 1 + bytes.Count(text[:offset], []byte("\n"))
	return problem.Problem{File: file, Line: line, Cause: "this is not valid JSON", Remedy: cmp.Or(textfile.PasteRemedy(text, line),
		"check the quotes, commas and brackets on this line and the one before; JSON has no comments, and no comma after a last item")}
}

type jsonReader struct {
	*json.Decoder
	text []byte
	// line is the line of the byte at offset.
	line, offset int
	limits, used Limits
}

func (r *jsonReader) value(depth int) (*yaml.Node, error) {
	token, err := r.Token()
	if err != nil {
		return nil, err
	}
	r.advance()
	node := &yaml.Node{Kind: yaml.ScalarNode, Line: r.line}
	switch token := token.(type) {
	case nil:
		node.Value = "null"
	case string:
		node.Tag, node.Style, node.Value = "!!str", yaml.DoubleQuotedStyle, token
	case json.Delim:
		node.Kind = yaml.SequenceNode
		if token == '{' {
			node.Kind = yaml.MappingNode
		}
		if depth > r.limits.Depth {
			break
		}
		for r.More() {
			child, err := r.value(depth + 1)
			if err != nil {
				return nil, err
			}
			node.Content = append(node.Content, child)
		}
		_, err = r.Token()
	default:
		node.Value = fmt.Sprint(token)
	}
	node.Tag = node.ShortTag()
	return node, cmp.Or(err, r.limits.use(&r.used, node.Value, depth))
}

func (r *jsonReader) advance() {
	end := int(r.InputOffset())
	r.line, r.offset = r.line+bytes.Count(r.text[r.offset:end], []byte("\n")), end
}
