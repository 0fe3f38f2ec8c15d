package admin

import (
	"bytes"
	"cmp"
	"encoding/json"
	"path"
	"strings"

	"imgbuild/internal/api/clusterspec"
)

// object is an object in manifests/. Its content is compared and never shown.
type object struct{ kind, name, file, content string }

// objects returns the objects by what identifies each in the API.
func objects(manifests []clusterspec.Manifest) map[string]object {
	result := map[string]object{}
	for _, manifest := range manifests {
		for _, text := range manifest.Objects {
			var head struct {
				APIVersion, Kind string
				Metadata         struct{ Namespace, Name string }
			}
			_ = json.Unmarshal(text, &head) // The directory has checked each object.
			name := head.Kind + " " + strings.TrimPrefix(head.Metadata.Namespace+"/"+head.Metadata.Name, "/")
			result[name+" "+path.Dir(head.APIVersion)] = object{head.Kind, name, manifest.File, canonical(text)}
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
		what := "manifests/" + cmp.Or(is.file, was.file)
		switch {
		case !had:
			c.addItem(key, Add, what, is.name)
		case !has:
			c.addItem(key, Remove, what, was.name)
		case was.content != is.content:
			c.addItem(key, Modify, what, is.name)
		case was.file != is.file:
			c.addItem(key, Modify, what, is.name+" moved from "+was.file)
		}
	}
}

// droppedObjects names the objects that next no longer has.
func droppedObjects(old, next []clusterspec.Manifest) []string {
	var names []string
	before, after := objects(old), objects(next)
	for _, key := range unionOfKeys(before, nil) {
		if _, kept := after[key]; !kept {
			names = append(names, before[key].name)
		}
	}
	return names
}

// changedJobs names the Jobs that next has with other content.
func changedJobs(old, next []clusterspec.Manifest) []string {
	var names []string
	before, after := objects(old), objects(next)
	for _, key := range unionOfKeys(before, nil) {
		if is := after[key]; is.kind == "Job" && is.content != before[key].content {
			names = append(names, is.name)
		}
	}
	return names
}
