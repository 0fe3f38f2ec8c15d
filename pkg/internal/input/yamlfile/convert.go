package yamlfile

import (
	"math"
	"slices"

	"go.yaml.in/yaml/v3"

	"imgbuild/internal/text/problem"
)

// maxDepth is far beyond the deepest custom resource definition, and ends an alias of itself.
const maxDepth = 500

// oldBooleans are the boolean words of YAML 1.1, which Kubernetes reads.
var oldBooleans = map[string]bool{
	"y": true, "Y": true, "yes": true, "Yes": true, "YES": true, "on": true, "On": true, "ON": true,
	"n": false, "N": false, "no": false, "No": false, "NO": false, "off": false, "Off": false, "OFF": false,
}

// convert turns a tree into JSON's values.
func convert(file string, node *yaml.Node) (value any, err error) {
	switch node.Kind {
	case yaml.MappingNode:
		return convertMapping(file, node)
	case yaml.SequenceNode:
		items := make([]any, len(node.Content))
		for i := 0; err == nil && i < len(items); i++ {
			items[i], err = convert(file, node.Content[i])
		}
		return items, err
	}
	if value, err = scalar(node); err != nil {
		return nil, problem.At(file, node.Line, "", err)
	}
	return value, nil
}

func convertMapping(file string, node *yaml.Node) (_ any, err error) {
	fields, lines := map[string]any{}, map[string]int{}
	for pair := range slices.Chunk(node.Content, 2) {
		key := pair[0]
		switch {
		case key.Kind != yaml.ScalarNode:
			err = problem.New("a key here is not plain text", "if this is a template with {{ }}, render it first, as with 'helm template', or list its chart under [[charts]] in cluster.toml")
		case key.Tag == "!!merge":
			err = problem.New("<< takes a mapping or a list of mappings", "give it the alias of one")
		case lines[key.Value] != 0:
			err = problem.Errorf("this key is also on line %d", lines[key.Value]).
				WithRemedy("keep one of the two, or put a line with --- between two objects")
		}
		if err != nil {
			return nil, problem.At(file, key.Line, "", err)
		}
		lines[key.Value] = key.Line
		if fields[key.Value], err = convert(file, pair[1]); err != nil {
			return nil, err
		}
	}
	return fields, nil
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
