package yamlfile

import (
	"fmt"
	"math"

	"go.yaml.in/yaml/v3"

	"imgbuild/internal/text/problem"
	"imgbuild/internal/text/textfile"
)

// maxDepth is far beyond the deepest custom resource definition, and ends an alias of itself.
const maxDepth = 500

// oldBooleans are those of YAML 1.1, which Kubernetes reads.
var oldBooleans = map[string]bool{
	"y": true, "Y": true, "yes": true, "Yes": true, "YES": true, "on": true, "On": true, "ON": true,
	"n": false, "N": false, "no": false, "No": false, "NO": false, "off": false, "Off": false, "OFF": false,
}

// converter turns the nodes of one file into JSON's values.
type converter struct {
	size, limit int
	// line is that of the last node looked at, and so that of an error.
	line int
}

func (c *converter) convert(node *yaml.Node, depth int) (any, error) {
	c.line = node.Line
	if c.size += len(node.Value) + 2; c.size > c.limit || depth > maxDepth {
		return nil, problem.New(
			fmt.Sprintf("with its aliases expanded, the file is past the limit of %s or %d levels", textfile.Size(int64(c.limit)), maxDepth),
			"check that it is the file you meant")
	}
	switch node.Kind {
	case yaml.AliasNode:
		return c.convert(node.Alias, depth+1)
	case yaml.MappingNode:
		return c.mapping(node, depth)
	case yaml.SequenceNode:
		items := make([]any, len(node.Content))
		for i, item := range node.Content {
			var err error
			if items[i], err = c.convert(item, depth+1); err != nil {
				return nil, err
			}
		}
		return items, nil
	}
	return scalar(node)
}

func scalar(node *yaml.Node) (any, error) {
	switch node.ShortTag() {
	case "!!str", "!!timestamp", "!!merge":
		if value, old := oldBooleans[node.Value]; old && node.Style == 0 {
			return value, nil
		}
		return node.Value, nil
	case "!!null", "!!bool", "!!int", "!!float", "!!binary":
		var value any
		err := node.Decode(&value)
		if number, _ := value.(float64); err == nil && !math.IsInf(number, 0) && !math.IsNaN(number) {
			return value, nil
		}
	}
	return nil, problem.New("this value has a YAML tag or type that Kubernetes does not know", "put it in quotes")
}

func (c *converter) mapping(node *yaml.Node, depth int) (any, error) {
	fields, lines := map[string]any{}, map[string]int{}
	for i := 0; i < len(node.Content); i += 2 {
		key := node.Content[i]
		if key.Kind == yaml.AliasNode {
			key = key.Alias
		}
		c.size += len(key.Value)
		value, err := c.convert(node.Content[i+1], depth+1)
		if err != nil {
			return nil, err
		}
		c.line = key.Line
		switch {
		case key.Kind != yaml.ScalarNode:
			return nil, problem.New("a key here is not plain text", "if this is a template with {{ }}, render it first, as with 'helm template'")
		case key.ShortTag() == "!!merge":
			if !merge(fields, value) {
				return nil, problem.New("<< takes a mapping or a list of mappings", "give it the alias of one")
			}
		case lines[key.Value] != 0:
			return nil, problem.New(fmt.Sprintf("this key is also on line %d", lines[key.Value]),
				"keep one of the two, or put a line with --- between two objects")
		default:
			fields[key.Value], lines[key.Value] = value, key.Line
		}
	}
	return fields, nil
}

// merge adds the fields that are not there yet.
func merge(fields map[string]any, from any) bool {
	sources, several := from.([]any)
	if !several {
		sources = []any{from}
	}
	for _, source := range sources {
		mapping, ok := source.(map[string]any)
		if !ok {
			return false
		}
		for key, value := range mapping {
			if _, set := fields[key]; !set {
				fields[key] = value
			}
		}
	}
	return true
}
