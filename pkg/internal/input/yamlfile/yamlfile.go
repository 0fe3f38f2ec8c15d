// Package yamlfile reads the YAML and JSON that users write, and keeps their lines.
// Its errors never quote a value, as that may be a secret.
package yamlfile

import (
	"regexp"
	"strings"

	"go.yaml.in/yaml/v3"

	"imgbuild/internal/text/problem"
)

// Document is one document of a file.
type Document struct {
	Line int
	// Value is what encoding/json would decode into an interface, numbers aside. It is not nil.
	Value any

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

// Parse reads Kubernetes objects as kubectl does, but refuses a repeated key. With aliases expanded,
// they may take about limit bytes. The documents before a mistake are returned along with it.
func Parse(file string, text []byte, limit int) ([]Document, error) {
	limits := Limits{Bytes: limit, Values: limit / 2, Depth: maxDepth}
	roots, err := JSONTrees(file, text, limits)
	meantAsJSON := strings.HasSuffix(strings.ToLower(file), ".json") && jsonStart.Match(text)
	if err != nil && !meantAsJSON {
		roots, err = YAMLTrees(file, text, limits)
	}
	var documents []Document
	var problems problem.List
	for _, root := range roots {
		if value, err := convert(file, root); err != nil {
			problems.Add(err)
		} else {
			documents = append(documents, Document{Line: root.Line, Value: value, node: root})
		}
	}
	problems.Add(err)
	return documents, problems.Err()
}

var jsonStart = regexp.MustCompile(`^\s*[{[]`)
