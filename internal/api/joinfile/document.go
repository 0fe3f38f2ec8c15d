package joinfile

import (
	"bytes"
	"encoding/json"
	"regexp"
	"strconv"
	"strings"

	"go.yaml.in/yaml/v3"

	"imgbuild/internal/text/problem"
)

// document is a kubeconfig. It is not read with clientcmd, which loses line numbers and
// quotes the file in its errors. Values stay nodes, so a YAML alias is never expanded
// into more than these fields.
type document struct {
	Clusters []struct {
		Name    string       `yaml:"name"`
		Cluster clusterEntry `yaml:"cluster"`
	} `yaml:"clusters"`
	Users []struct {
		Name string    `yaml:"name"`
		User userEntry `yaml:"user"`
	} `yaml:"users"`
	Contexts []struct {
		Name    string       `yaml:"name"`
		Context contextEntry `yaml:"context"`
	} `yaml:"contexts"`
	CurrentContext field `yaml:"current-context"`
}

type contextEntry struct {
	Cluster field `yaml:"cluster"`
	User    field `yaml:"user"`
}

type clusterEntry struct {
	Server        field `yaml:"server"`
	TLSServerName field `yaml:"tls-server-name"`
	CAData        field `yaml:"certificate-authority-data"`
	CAFile        field `yaml:"certificate-authority"`
	Insecure      field `yaml:"insecure-skip-tls-verify"`
	ProxyURL      field `yaml:"proxy-url"`
}

type userEntry struct {
	Token        field `yaml:"token"`
	TokenFile    field `yaml:"tokenFile"`
	CertData     field `yaml:"client-certificate-data"`
	CertFile     field `yaml:"client-certificate"`
	KeyData      field `yaml:"client-key-data"`
	KeyFile      field `yaml:"client-key"`
	Exec         field `yaml:"exec"`
	AuthProvider field `yaml:"auth-provider"`
	Password     field `yaml:"password"`
	As           field `yaml:"as"`
	AsGroups     field `yaml:"as-groups"`
}

// field is a value with its place. A list or a table is set, and has no text.
type field struct {
	text string
	line int
	set  bool
}

func (f *field) UnmarshalYAML(node *yaml.Node) error {
	*f = field{text: node.Value, line: node.Line, set: node.Value != "" || node.Kind != yaml.ScalarNode}
	return nil
}

var errorLine = regexp.MustCompile(`line (\d+):`)

func decodeDocument(text []byte) (*document, error) {
	if json.Valid(text) {
		// YAML covers JSON but for an escaped slash and tabs outside the braces.
		text = bytes.ReplaceAll(text, []byte("\t"), []byte(" "))
		text = []byte(jsonEscapes.Replace(string(text)))
	}
	var doc document
	err := yaml.Unmarshal(text, &doc)
	if err == nil {
		return &doc, nil
	}
	// The library's message may quote a token, so only its line number is passed on.
	malformed := problem.Problem{Cause: "the kubeconfig is not valid YAML or JSON, has a key twice, or has too many aliases",
		Remedy: "check the indentation, or " + newCredentialRemedy}
	if match := errorLine.FindStringSubmatch(err.Error()); match != nil {
		malformed.Line, _ = strconv.Atoi(match[1])
	}
	return nil, malformed
}

var jsonEscapes = strings.NewReplacer(`\\`, `\\`, `\/`, `/`)

// context returns the current context, or the only one. Without any it returns one with
// empty names, which stands for the only cluster and the only user.
func (d *document) context() (contextEntry, error) {
	for _, entry := range d.Contexts {
		if entry.Name == d.CurrentContext.text || len(d.Contexts) == 1 && !d.CurrentContext.set {
			return entry.Context, nil
		}
	}
	if len(d.Contexts) == 0 {
		return contextEntry{}, nil
	}
	return contextEntry{}, problem.Problem{Line: d.CurrentContext.line, Field: "current-context",
		Cause: "it names none of the contexts", Remedy: "set it to the context that the node should use"}
}

func (d *document) cluster(name field) (clusterEntry, error) {
	for _, entry := range d.Clusters {
		if entry.Name == name.text || len(d.Clusters) == 1 && !name.set {
			return entry.Cluster, nil
		}
	}
	return clusterEntry{}, problem.Problem{Line: name.line, Field: "clusters",
		Cause: "no cluster is selected", Remedy: "list one cluster, and name it in the current context"}
}

func (d *document) user(name field) (userEntry, error) {
	for _, entry := range d.Users {
		if entry.Name == name.text || len(d.Users) == 1 && !name.set {
			return entry.User, nil
		}
	}
	return userEntry{}, problem.Problem{Line: name.line, Field: "users",
		Cause: "no user is selected", Remedy: "list one user with a bootstrap token, and name it in the current context"}
}
