package yamlfile

import (
	"bytes"
	"cmp"
	"errors"
	"io"
	"regexp"
	"slices"
	"strconv"
	"strings"

	"github.com/dustin/go-humanize"
	"go.yaml.in/yaml/v3"

	"imgbuild/internal/text/problem"
	"imgbuild/internal/text/textfile"
)

// Limits bound a file with its aliases expanded.
type Limits struct{ Bytes, Values, Depth int }

// use takes a value's share from the limits, and fails when they are used up.
func (l Limits) use(used *Limits, value string, depth int) error {
	used.Values++
	used.Bytes += len(value) + 2
	if used.Values > l.Values || used.Bytes > l.Bytes || depth > l.Depth {
		return problem.Errorf("with its aliases expanded, the file is past the limit of %d values, %d levels or %s",
			l.Values, l.Depth, humanize.IBytes(uint64(l.Bytes))).
			WithRemedy("check that it is the file you meant, and for an alias that repeats other aliases")
	}
	return nil
}

// measure copies nothing, so a file of nested aliases is refused before it takes any memory.
func (l Limits) measure(used *Limits, node *yaml.Node, depth int) error {
	node = cmp.Or(node.Alias, node)
	err := l.use(used, node.Value, depth)
	for i := 0; err == nil && i < len(node.Content); i++ {
		err = l.measure(used, node.Content[i], depth+1)
	}
	return err
}

// YAMLTrees returns the documents that are not empty, with aliases and "<<" keys resolved.
// Those before a mistake are returned along with it.
func YAMLTrees(file string, text []byte, limits Limits) (roots []*yaml.Node, err error) {
	var used Limits
	for decoder := yaml.NewDecoder(bytes.NewReader(text)); ; {
		var document yaml.Node
		if err := decoder.Decode(&document); errors.Is(err, io.EOF) {
			return roots, nil
		} else if err != nil {
			return roots, syntaxProblem(file, text, err)
		}
		root := document.Content[0]
		if err := limits.measure(&used, root, 0); err != nil {
			return roots, problem.At(file, root.Line, "", err)
		}
		if root.ShortTag() != "!!null" {
			roots = append(roots, expand(root))
		}
	}
}

func expand(node *yaml.Node) *yaml.Node {
	node = cmp.Or(node.Alias, node)
	plain := &yaml.Node{Kind: node.Kind, Style: node.Style, Tag: node.ShortTag(), Value: node.Value, Line: node.Line}
	for _, child := range node.Content {
		plain.Content = append(plain.Content, expand(child))
	}
	if plain.Kind == yaml.MappingNode {
		resolveMerges(plain)
	}
	return plain
}

// resolveMerges gives a mapping the keys of its "<<" values that it lacks. A "<<" that holds
// anything but mappings stays, for the caller to refuse.
func resolveMerges(mapping *yaml.Node) {
	var own, inherited []*yaml.Node
	seen := map[string]bool{}
	for pair := range slices.Chunk(mapping.Content, 2) {
		sources := pair[1:]
		if pair[1].Kind == yaml.SequenceNode {
			sources = pair[1].Content
		}
		if pair[0].Tag != "!!merge" || slices.ContainsFunc(sources, func(n *yaml.Node) bool { return n.Kind != yaml.MappingNode }) {
			own, seen[pair[0].Value] = append(own, pair...), true
			continue
		}
		for _, source := range sources {
			inherited = append(inherited, source.Content...)
		}
	}
	for pair := range slices.Chunk(inherited, 2) {
		if !seen[pair[0].Value] {
			own, seen[pair[0].Value] = append(own, pair...), true
		}
	}
	mapping.Content = own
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
