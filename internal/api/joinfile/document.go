package joinfile

import (
	"cmp"
	"encoding/base64"
	"encoding/json"
	"errors"
	"maps"
	"regexp"
	"slices"
	"strconv"
	"strings"

	"go.yaml.in/yaml/v3"
	"k8s.io/client-go/tools/clientcmd"
	clientcmdapi "k8s.io/client-go/tools/clientcmd/api"

	"imgbuild/internal/text/problem"
)

// document is a kubeconfig with the lines of its keys, which clientcmd does not keep.
type document struct {
	*clientcmdapi.Config
	lines map[string][]int
}

var (
	errorLine = regexp.MustCompile(`line (\d+):`)
	// YAML covers JSON but for an escaped slash and tabs outside the braces.
	jsonAsYAML = strings.NewReplacer("\t", " ", `\\`, `\\`, `\/`, `/`)
)

// decodeDocument passes on no message of the libraries, as those may quote a token.
func decodeDocument(text []byte) (*document, error) {
	if json.Valid(text) {
		text = []byte(jsonAsYAML.Replace(string(text)))
	}
	doc := &document{lines: map[string][]int{}}
	var root yaml.Node
	err := cmp.Or(yaml.Unmarshal(text, &root), root.Decode(new(any)))
	if err == nil {
		doc.prepare(&root)
		text, err = yaml.Marshal(&root)
	}
	if err == nil {
		doc.Config, err = clientcmd.Load(text)
	}
	if _, corrupt := errors.AsType[base64.CorruptInputError](err); corrupt {
		return nil, problem.New("certificate-authority-data, client-certificate-data or client-key-data is not base64",
			"copy it again; 'kubectl config view' shows it only with --raw")
	} else if err != nil {
		malformed := problem.Problem{Cause: "the kubeconfig is not valid YAML or JSON, has a key twice, or has too many aliases",
			Remedy: "check the indentation, or " + newCredentialRemedy}
		if match := errorLine.FindStringSubmatch(err.Error()); match != nil {
			malformed.Line, _ = strconv.Atoi(match[1])
		}
		return nil, malformed
	}
	return doc, nil
}

// prepare notes the lines. It also joins base64 that a mail program has wrapped, and keeps a token
// of digits, or a name like "y", a string.
func (d *document) prepare(node *yaml.Node) {
	for i, child := range node.Content {
		if node.Kind == yaml.MappingNode && i%2 == 1 {
			key := node.Content[i-1]
			d.lines[key.Value] = append(d.lines[key.Value], key.Line)
			if child.Tag == "!!int" || child.Tag == "!!float" || child.Tag == "!!str" && key.Value != "insecure-skip-tls-verify" {
				child.Tag, child.Style = "!!str", yaml.DoubleQuotedStyle
			}
			if strings.HasSuffix(key.Value, "-data") {
				child.Value = strings.Join(strings.Fields(child.Value), "")
			}
		}
		d.prepare(child)
	}
}

// at places err at a key. It gives the line if the file has that key only once.
func (d *document) at(key string, err error) error {
	line := 0
	if len(d.lines[key]) == 1 {
		line = d.lines[key][0]
	}
	return problem.At("", line, key, err)
}

// selected returns the entry with a name, or for an empty name the only entry, or nil.
func selected[T any](entries map[string]*T, name string) *T {
	if name == "" && len(entries) == 1 {
		return slices.Collect(maps.Values(entries))[0]
	}
	return entries[name]
}
