// Package yamlfile reads Kubernetes' YAML and JSON as kubectl does, but knows lines and
// refuses a repeated key. Its errors never quote a value, as that may be a secret.
package yamlfile

import (
	"bytes"
	"cmp"
	"encoding/json"
	"errors"
	"io"
	"regexp"
	"strconv"
	"strings"

	"go.yaml.in/yaml/v3"

	"imgbuild/internal/text/problem"
	"imgbuild/internal/text/textfile"
)

// Document is one document of a file.
type Document struct {
	Line int
	// Value is what encoding/json would decode into an interface, numbers aside. It is not nil.
	Value any

	// node is nil for JSON.
	node *yaml.Node
}

// LineOf returns the line of a top-level key, or else that of the document.
func (d Document) LineOf(key string) int {
	if node := d.field(key); node != nil {
		return node[0].Line
	}
	return d.Line
}

// Item returns an entry of the top-level list under key as a document of its own.
func (d Document) Item(key string, index int, value any) Document {
	if node := d.field(key); node != nil && index < len(node[1].Content) {
		item := node[1].Content[index]
		return Document{Line: item.Line, Value: value, node: item}
	}
	return Document{Line: d.Line, Value: value}
}

// field returns the nodes of a key and its value.
func (d Document) field(key string) []*yaml.Node {
	if d.node == nil || d.node.Kind != yaml.MappingNode {
		return nil
	}
	for i := 0; i < len(d.node.Content); i += 2 {
		if d.node.Content[i].Value == key {
			return d.node.Content[i : i+2]
		}
	}
	return nil
}

// Parse returns the documents that are not empty. With aliases expanded, they may take
// about limit bytes. Those before a mistake are returned along with it.
func Parse(file string, text []byte, limit int) ([]Document, error) {
	if start := bytes.TrimSpace(text); bytes.HasPrefix(start, []byte("{")) || bytes.HasPrefix(start, []byte("[")) {
		if documents, err := parseJSON(file, text); err == nil || strings.HasSuffix(strings.ToLower(file), ".json") {
			return documents, err
		}
	}
	var documents []Document
	var problems problem.List
	c := converter{limit: limit}
	for decoder := yaml.NewDecoder(bytes.NewReader(text)); c.size <= limit; {
		var node yaml.Node
		if err := decoder.Decode(&node); err != nil {
			if !errors.Is(err, io.EOF) {
				problems.Add(syntaxProblem(file, text, err))
			}
			break
		}
		root := node.Content[0]
		if value, err := c.convert(root, 0); err != nil {
			problems.Add(problem.At(file, c.line, "", err))
		} else if value != nil {
			documents = append(documents, Document{Line: root.Line, Value: value, node: root})
		}
	}
	return documents, problems.Err()
}

func parseJSON(file string, text []byte) ([]Document, error) {
	var documents []Document
	decoder := json.NewDecoder(bytes.NewReader(text))
	decoder.UseNumber()
	line, counted := 1, 0
	lineAt := func(offset int) int {
		offset = max(counted, min(offset, len(text)))
		line, counted = line+bytes.Count(text[counted:offset], []byte("\n")), offset
		return line
	}
	for {
		rest := bytes.TrimLeft(text[decoder.InputOffset():], " \t\n")
		if len(rest) == 0 {
			return documents, nil
		}
		start := len(text) - len(rest)
		document := Document{Line: lineAt(start)}
		if decoder.Decode(&document.Value) != nil {
			// Unlike the decoder's, this offset counts from a known place.
			offset := len(text)
			if syntax := (*json.SyntaxError)(nil); errors.As(json.Unmarshal(rest, new(any)), &syntax) {
				offset = start + int(syntax.Offset) - 1
			}
			at := lineAt(offset)
			return documents, problem.Problem{File: file, Line: at, Cause: "this is not valid JSON",
				Remedy: cmp.Or(textfile.PasteRemedy(text, at), "check the quotes, commas and brackets on this line and the one before")}
		}
		if document.Value != nil {
			documents = append(documents, document)
		}
	}
}

// fixedMessage matches the scanner's and the parser's messages, which quote nothing of the file.
var fixedMessage = regexp.MustCompile(`^yaml: (?:line (\d+): )?((?:found|did not find|could not find|mapping|block|control|exceeded) .*)`)

func syntaxProblem(file string, text []byte, err error) error {
	found := problem.Problem{File: file, Cause: "this is not valid YAML",
		Remedy: "check the indentation (spaces, no tabs), colons and quotes from this line on"}
	if match := fixedMessage.FindStringSubmatch(err.Error()); match != nil {
		found.Line, _ = strconv.Atoi(cmp.Or(match[1], "1"))
		found.Cause += " (" + match[2] + ")"
	} else if strings.Contains(err.Error(), "unknown anchor") {
		found.Cause, found.Remedy = "a value starts with * and is no alias of an anchor", "put it in quotes"
	}
	found.Remedy = cmp.Or(textfile.PasteRemedy(text, found.Line), found.Remedy)
	return found
}
