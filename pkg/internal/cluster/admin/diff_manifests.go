package admin

import (
	"bytes"
	"cmp"
	"encoding/json"
	"path"
	"strings"

	"imgbuild/internal/api/clusterspec"
)

// object is an object of the directory. Its content is compared and never shown.
type object struct {
	clusterspec.ObjectName
	origin, content string
}

// objects returns the objects by what identifies each in the API.
func objects(manifests []clusterspec.Manifest) map[string]object {
	result := map[string]object{}
	for _, manifest := range manifests {
		for _, text := range manifest.Objects {
			name := clusterspec.NameOf(text)
			result[name.String()+" "+path.Dir(name.APIVersion)] = object{name, manifest.Origin(), canonical(text)}
		}
	}
	return result
}

// canonical spells an object as it is stored, so that a trip through the API changes nothing.
func canonical(text json.RawMessage) string {
	var compact, escaped bytes.Buffer
	if json.Compact(&compact, text) != nil {
		return string(text)
	}
	json.HTMLEscape(&escaped, compact.Bytes())
	return escaped.String()
}

func (c *changes) manifests(old, next []clusterspec.Manifest) {
	before, after := objects(old), objects(next)
	for _, key := range unionOfKeys(before, after) {
		was, had := before[key]
		is, has := after[key]
		what := cmp.Or(is.origin, was.origin)
		switch {
		case !had:
			c.addItem(key, Add, what, is.String())
		case !has:
			c.addItem(key, Remove, what, was.String())
		case was.content != is.content:
			c.addItem(key, Modify, what, is.String())
		case was.origin != is.origin:
			c.addItem(key, Modify, what, is.String()+" moved from "+strings.TrimPrefix(was.origin, "manifests/"))
		}
	}
}

// changedJobs names the Jobs that next has with other content.
func changedJobs(old, next []clusterspec.Manifest) []string {
	var names []string
	before, after := objects(old), objects(next)
	for _, key := range unionOfKeys(before, nil) {
		if is := after[key]; is.Kind == "Job" && is.content != before[key].content {
			names = append(names, is.String())
		}
	}
	return names
}
