//go:build integration

package rpm

import (
	"bytes"
	"encoding/json"
	"errors"
	"maps"
	"path/filepath"
	"testing"

	"github.com/dlclark/regexp2"
	"github.com/santhosh-tekuri/jsonschema/v6"

	"imgbuild/internal/testutil/testneed"
)

type object = map[string]json.RawMessage

// wantValid checks what osbuild does: the outline, and then each module by its own schema.
func wantValid(t *testing.T, text []byte) {
	check(t, "schemas/osbuild2.json", text)
	var m struct {
		Sources   object
		Pipelines []struct{ Stages []json.RawMessage }
	}
	must(t, json.Unmarshal(text, &m))
	for name, source := range m.Sources {
		check(t, "sources/"+name+".meta.json", source)
	}
	module := func(kind string, text json.RawMessage) {
		var m struct{ Type string }
		must(t, json.Unmarshal(text, &m))
		check(t, kind+"/"+m.Type+".meta.json", text)
	}
	for _, p := range m.Pipelines {
		for _, text := range p.Stages {
			module("stages", text)
			var s struct {
				Inputs, Devices object
				Mounts          []json.RawMessage
			}
			must(t, json.Unmarshal(text, &s))
			for _, input := range s.Inputs {
				module("inputs", input)
			}
			for _, device := range s.Devices {
				module("devices", device)
			}
			for _, mount := range s.Mounts {
				module("mounts", mount)
			}
		}
	}
}

var compiled = map[string]*jsonschema.Schema{}

func check(t *testing.T, file string, text []byte) {
	t.Helper()
	if compiled[file] == nil {
		schema, err := jsonschema.UnmarshalJSON(bytes.NewReader(schemaOf(t, file)))
		compiler := jsonschema.NewCompiler()
		compiler.DefaultDraft(jsonschema.Draft4)
		compiler.UseRegexpEngine(compilePattern)
		must(t, errors.Join(err, compiler.AddResource("schema", schema)))
		if compiled[file], err = compiler.Compile("schema"); err != nil {
			t.Fatalf("%s: %v", file, err)
		}
	}
	value, err := jsonschema.UnmarshalJSON(bytes.NewReader(text))
	if err := errors.Join(err, compiled[file].Validate(value)); err != nil {
		t.Errorf("%s: %.2000v", file, err)
	}
}

// schemaOf completes the part that a module's file holds.
func schemaOf(t *testing.T, file string) []byte {
	text, kind := readFile(t, filepath.Join(testneed.OutsideData(t, "osbuild-schemas"), file)), filepath.Dir(file)
	if kind == "schemas" {
		return text
	}
	var meta struct {
		First  object `json:"schema"`
		Second object `json:"schema_2"`
	}
	must(t, json.Unmarshal(text, &meta))
	encode := func(value object) json.RawMessage {
		text, err := json.Marshal(value)
		must(t, err)
		return text
	}
	own, anything := meta.Second, json.RawMessage("{}")
	if len(own) == 0 {
		own = meta.First
	}
	whole, properties := object{"additionalProperties": json.RawMessage("false")}, object{"type": anything, "devices": anything, "mounts": anything}
	switch {
	case kind == "devices":
		whole, properties["options"] = object{}, encode(own)
	case kind == "stages" && len(meta.Second) == 0:
		properties["options"] = encode(own)
	case kind == "stages":
		maps.Copy(properties, own)
	default:
		maps.Copy(whole, own)
		if kind != "mounts" {
			return encode(whole)
		}
		must(t, json.Unmarshal(own["properties"], &properties))
	}
	// References start at the top.
	var options object
	_ = json.Unmarshal(properties["options"], &options)
	if options["definitions"] != nil {
		whole["definitions"] = options["definitions"]
	} else if properties["definitions"] != nil {
		whole["definitions"] = properties["definitions"]
	}
	delete(properties, "definitions")
	whole["properties"] = encode(properties)
	return encode(whole)
}

// pattern has the look-ahead of Python's, which Go's lacks.
type pattern struct{ *regexp2.Regexp }

func (p pattern) MatchString(text string) bool {
	matches, err := p.Regexp.MatchString(text)
	return matches && err == nil
}

func compilePattern(text string) (jsonschema.Regexp, error) {
	compiled, err := regexp2.Compile(text, regexp2.None)
	return pattern{compiled}, err
}
