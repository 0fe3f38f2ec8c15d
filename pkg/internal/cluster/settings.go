package cluster

import (
	"errors"
	"fmt"
	"slices"
	"strconv"
	"strings"

	"github.com/pelletier/go-toml/v2"
	"github.com/pelletier/go-toml/v2/unstable"

	"imgbuild/internal/problem"
	"imgbuild/pkg/nodeconfig"
)

// formatVersion is the version of cluster.toml, and of the directory's layout.
const formatVersion = 1

// The keys of cluster.toml.
const (
	keyVersion       = "version"
	keyName          = "name"
	keyEndpoint      = "endpoint"
	keyPodSubnet     = "pod_subnet"
	keyServiceSubnet = "service_subnet"
	keyDNSDomain     = "dns_domain"
)

var settingKeys = []string{keyVersion, keyName, keyEndpoint, keyPodSubnet, keyServiceSubnet, keyDNSDomain}

// entry is a key or a table at the top of the file.
type entry struct {
	key, value string
	kind       unstable.Kind
	line       int
}

// parseSettings reads the text of cluster.toml and reports all its mistakes at once.
func parseSettings(path string, text []byte) (nodeconfig.Cluster, error) {
	entries, err := topEntries(path, text)
	if err != nil {
		return nodeconfig.Cluster{}, err
	}
	var problems problem.List
	valid := map[string]entry{}
	report := func(at entry, cause, remedy string) {
		problems.Add(problem.Problem{File: path, Line: at.line, Field: at.key, Cause: cause, Remedy: remedy})
	}
	for _, e := range entries {
		switch {
		case !slices.Contains(settingKeys, e.key):
			report(e, "unknown key", problem.KeyRemedy(e.key, settingKeys))
		case e.key == keyVersion && e.kind != unstable.Integer:
			report(e, "the value is not a whole number", fmt.Sprintf("write version = %d", formatVersion))
		case e.key == keyVersion && e.value != strconv.Itoa(formatVersion):
			// The other keys of another version are not ours to judge.
			return nodeconfig.Cluster{}, problem.Problem{File: path, Line: e.line, Field: e.key,
				Cause:  fmt.Sprintf("the file has format version %.20s and this release reads version %d", e.value, formatVersion),
				Remedy: "use the imgbuild release that wrote it"}
		case e.key != keyVersion && e.kind != unstable.String:
			report(e, "the value is not text", fmt.Sprintf(`write %s = "..."`, e.key))
		default:
			valid[e.key] = e
		}
	}
	for _, key := range settingKeys {
		if !slices.ContainsFunc(entries, func(e entry) bool { return e.key == key }) {
			report(entry{key: key}, "the key is missing", "add it, or restore the file from git")
		}
	}

	settings := checkSettings(nodeconfig.Cluster{
		Name:          valid[keyName].value,
		Endpoint:      valid[keyEndpoint].value,
		PodSubnet:     valid[keyPodSubnet].value,
		ServiceSubnet: valid[keyServiceSubnet].value,
		DNSDomain:     valid[keyDNSDomain].value,
	}, func(key string, err error) {
		if e, ok := valid[key]; ok { // the others have been reported
			problems.Add(problem.At(path, e.line, key, err))
		}
	})
	return settings, problems.Err()
}

// topEntries walks the syntax tree, because decoding into a struct would stop at the
// first wrong type and forget the lines.
func topEntries(path string, text []byte) ([]entry, error) {
	if err := toml.Unmarshal(text, &struct{}{}); err != nil {
		line := 0
		if decodeErr := (*toml.DecodeError)(nil); errors.As(err, &decodeErr) {
			line, _ = decodeErr.Position()
		}
		return nil, problem.Problem{File: path, Line: line, Cause: strings.TrimPrefix(err.Error(), "toml: "),
			Remedy: `write each key once, as key = "value"`}
	}

	var entries []entry
	var parser unstable.Parser
	parser.Reset(text)
	inTable := false
	line, counted := 1, uint32(0)
	for parser.NextExpression() {
		expression := parser.Expression()
		if expression.Kind == unstable.KeyValue && inTable {
			continue
		}
		var parts []string
		for key := expression.Key(); key.Next(); {
			parts = append(parts, string(key.Node().Data))
			offset := key.Node().Raw.Offset
			line += strings.Count(string(text[counted:offset]), "\n")
			counted = offset
		}
		e := entry{key: strings.Join(parts, "."), kind: expression.Kind, line: line}
		if expression.Kind == unstable.KeyValue {
			e.kind, e.value = expression.Value().Kind, string(expression.Value().Data)
		} else {
			inTable = true
		}
		entries = append(entries, e)
	}
	return entries, parser.Error()
}
