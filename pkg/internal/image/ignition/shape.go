package ignition

import (
	"fmt"
	"reflect"
	"slices"
	"strings"

	"go.yaml.in/yaml/v3"

	"imgbuild/internal/text/problem"
)

// refusedKeys are valid keys that a node does not honour.
var refusedKeys = map[string]problem.Problem{
	"boot_device":  {Cause: "only CoreOS honours boot_device", Remedy: "remove it; --sealed encrypts the boot disk, and nothing mirrors it"},
	"grub":         {Cause: "only CoreOS honours grub", Remedy: "remove it; the boot menu has no users"},
	"metadata":     {Cause: "metadata belongs to an OpenShift MachineConfig", Remedy: "remove it; node labels are set with --label"},
	"openshift":    {Cause: "openshift belongs to an OpenShift MachineConfig", Remedy: "remove it; kernel arguments and packages go in the blueprint"},
	"storage.raid": {Cause: "the node cannot set up RAID", Remedy: "remove it, and put the file system on one device"},
	"ignition.config.replace": {
		Cause:  "replace would discard the node's own config, with its labels and its cluster",
		Remedy: "list the config under ignition.config.merge",
	},
}

var honouredByCoreOS = []string{"boot_device", "grub", "storage.raid"}

// shapeChecker holds a tree against a library's schema. It takes out of the tree what it
// reports, so that the library can go on to judge the rest.
type shapeChecker struct {
	*Config
	// tag is the struct tag that names the keys: "yaml" or "json".
	tag string
	// newest is set when the file's version is newer than this, the library's.
	newest string
	// cuts are applied last, because reports need the lines of what is cut.
	cuts []func()
}

func (c *Config) checkShape(schema reflect.Type, tag, newest string) {
	checker := shapeChecker{Config: c, tag: tag, newest: newest}
	checker.check(c.root, schema, nil)
	for _, cut := range checker.cuts {
		cut()
	}
}

func (s *shapeChecker) check(node *yaml.Node, schema reflect.Type, at location) {
	if schema.Kind() == reflect.Pointer {
		schema = schema.Elem()
	}
	switch kind := schema.Kind(); {
	case isNull(node):
	case kind == reflect.Struct && node.Kind == yaml.MappingNode:
		s.checkKeys(node, schema, at)
	case kind == reflect.Slice && node.Kind == yaml.SequenceNode:
		for i, item := range node.Content {
			// Butane would skip it, and count the items after it differently.
			if isNull(item) {
				s.fail(at.with(i), "this item of the list is empty", "remove it")
			}
			s.check(item, schema.Elem(), at.with(i))
		}
	case !s.fits(node, schema):
		cause, remedy := s.wrongType(kind, at)
		s.fail(at, cause, remedy)
		s.cuts = append(s.cuts, func() { *node = yaml.Node{Kind: yaml.ScalarNode, Tag: "!!null", Value: "null", Line: node.Line} })
	}
}

func (s *shapeChecker) fits(node *yaml.Node, schema reflect.Type) bool {
	isText := schema.Kind() == reflect.String
	if node.Kind != yaml.ScalarNode || (!isText && node.Tag == "!!float") || (s.tag == "json" && isText != (node.Tag == "!!str")) {
		return false
	}
	return node.Decode(reflect.New(schema).Interface()) == nil
}

func (s *shapeChecker) wrongType(want reflect.Kind, at location) (cause, remedy string) {
	butane := s.kind == KindButane
	switch last := at[len(at)-1]; {
	case want == reflect.Struct && butane && last == "contents":
		return "this must have keys below it", "put the text under inline, or name a file with local"
	case want == reflect.Struct && butane:
		return "this must have keys below it", "write each as 'key: value', indented, with no '-' in front"
	case want == reflect.Struct:
		return "this must be an object", "write it in braces"
	case want == reflect.Slice && butane:
		return "this must be a list", "start each item with '- '"
	case want == reflect.Slice:
		return "this must be a list", "write it in brackets"
	case want == reflect.Bool:
		return "this must be true or false", "write it without quotes"
	case want == reflect.Int && last == "mode" && !butane:
		return "this must be a whole number", "write it in decimal, without quotes: 420 is 0644"
	case want == reflect.Int:
		return "this must be a whole number", "write it without quotes or a unit"
	}
	return "this must be text", "put it in quotes"
}

func (s *shapeChecker) checkKeys(mapping *yaml.Node, schema reflect.Type, at location) {
	var valid []string
	var fieldTypes []reflect.Type
	for _, f := range reflect.VisibleFields(schema) {
		if name, _, _ := strings.Cut(f.Tag.Get(s.tag), ","); !f.Anonymous {
			valid, fieldTypes = append(valid, name), append(fieldTypes, f.Type)
		}
	}
	var kept []*yaml.Node
	lines := map[string]int{}
	for key, value := range pairs(mapping) {
		here := at.with(key.Value)
		report := func(cause, remedy string) {
			// The mapping is not searched for the key: it may have a great many.
			p := s.problemAt(at, cause, remedy)
			p.Field = strings.TrimPrefix(p.Field+"."+key.Value, ".")
			if s.parent == nil {
				p.Line = key.Line
			}
			s.problems = append(s.problems, p)
		}
		index := slices.Index(valid, key.Value)
		refusal, refused := refusedKeys[dotted(here)]
		refused = refused && (s.base != CoreOS || !slices.Contains(honouredByCoreOS, dotted(here)))
		switch first, repeated := lines[key.Value]; {
		case repeated:
			report(fmt.Sprintf("this key is also on line %d", first), "join the two into one")
		case refused && isEmpty(value):
		case refused:
			report(refusal.Cause, refusal.Remedy)
		case index < 0 && s.newest != "":
			report(fmt.Sprintf("this key is not in version %s, the newest that imgbuild knows", s.newest), problem.KeyRemedy(key.Value, valid))
		case index < 0:
			report("unknown key", problem.KeyRemedy(key.Value, valid))
		default:
			lines[key.Value] = key.Line
			kept = append(kept, key, value)
			s.check(value, fieldTypes[index], here)
		}
	}
	s.cuts = append(s.cuts, func() { mapping.Content = kept })
}

func dotted(at location) string {
	steps := make([]string, len(at))
	for i, step := range at {
		steps[i] = fmt.Sprint(step)
	}
	return strings.Join(steps, ".")
}

// isEmpty says whether a value asks for nothing, as in the "replace": {"verification": {}}
// that some generators write.
func isEmpty(node *yaml.Node) bool {
	for _, value := range pairs(node) {
		if !isEmpty(value) {
			return false
		}
	}
	return isNull(node) || (node.Kind != yaml.ScalarNode && len(items(node)) == 0)
}
