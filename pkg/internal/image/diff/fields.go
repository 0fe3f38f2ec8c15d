package diff

import (
	"encoding/json"
	"fmt"
	"strings"
)

// fields are the leaves of a JSON document, by names such as storage.files[/etc/motd].mode.
type fields map[string]string

// namingKeys tell the entries of a list apart, so that one more entry is one change. No secret is under them.
var namingKeys = []string{"path", "name", "device", "key", "label"}

func (f fields) flatten(name string, document json.RawMessage) {
	var (
		object map[string]json.RawMessage
		list   []map[string]json.RawMessage
		text   string
	)
	switch {
	case json.Unmarshal(document, &object) == nil:
		f.flattenObject(name, object)
	case json.Unmarshal(document, &list) == nil:
		seen := map[string]bool{}
		for i, entry := range list {
			id := takeName(entry)
			if id == "" || seen[id] {
				id += fmt.Sprintf("#%d", i+1)
			}
			seen[id] = true
			entryName, before := fmt.Sprintf("%s[%s]", name, id), len(f)
			f.flattenObject(entryName, entry)
			if len(f) == before {
				f[entryName] = ""
			}
		}
	case json.Unmarshal(document, &text) == nil:
		f[name] = text
	case strings.HasSuffix(name, "].mode"):
		var mode int
		_ = json.Unmarshal(document, &mode) // Ignition has read it as a number.
		f[name] = fmt.Sprintf("%04o", mode)
	default:
		f[name] = string(document)
	}
}

func (f fields) flattenObject(name string, object map[string]json.RawMessage) {
	for key, member := range object {
		f.flatten(strings.TrimPrefix(name+"."+key, "."), member)
	}
}

func takeName(entry map[string]json.RawMessage) (name string) {
	for _, key := range namingKeys {
		if json.Unmarshal(entry[key], &name) == nil && name != "" {
			delete(entry, key)
			return name
		}
	}
	return ""
}
