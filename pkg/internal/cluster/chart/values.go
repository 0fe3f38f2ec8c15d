package chart

import (
	"cmp"
	"context"
	"encoding/json"
	"regexp"

	"imgbuild/internal/text/problem"
	"imgbuild/pkg/internal/input/yamlfile"
)

// AddValues lays a file's values over the earlier ones. No error quotes those of a secret file.
func (r *Release) AddValues(file string, text []byte, secret bool) error {
	documents, err := yamlfile.Parse(file, text, 16<<20)
	if err != nil {
		return err
	}
	r.values = append(r.values, text)
	if !secret {
		r.publicValues = append(r.publicValues, text)
	}
	for _, document := range documents {
		if _, isMapping := document.Value.(map[string]any); !isMapping {
			return problem.Problem{File: file, Line: document.Line, Cause: "these are not a chart's values", Remedy: "write keys and their values, as in replicas: 2"}
		}
		if secret {
			public, _ := json.Marshal(withStandIns(document.Value)) // It has just been parsed.
			r.publicValues = append(r.publicValues, public)
		}
	}
	return nil
}

// withStandIns replaces each text and number, in place.
func withStandIns(value any) any {
	switch value := value.(type) {
	case map[string]any:
		for key, inner := range value {
			value[key] = withStandIns(inner)
		}
	case []any:
		for i, item := range value {
			value[i] = withStandIns(item)
		}
	case nil, bool:
	case string:
		if value != "" {
			return "secret"
		}
	default:
		return 1
	}
	return value
}

var templatePlace = regexp.MustCompile(`[\w./-]+/templates/[\w./-]+(:\d+)?`)

// withoutSecrets passes an error on only if the chart gives the same without its secrets. Masking them would miss
// one that a template has cut or encoded.
func (r *Release) withoutSecrets(ctx context.Context, err error) error {
	if _, public := r.renderOnce(ctx, r.publicValues); public != nil && public.Error() == err.Error() {
		return err
	}
	return problem.Errorf("%s fails with the values from secrets/, and the message could show one", cmp.Or(templatePlace.FindString(err.Error()), "the chart")).
		WithRemedy("check those values, and that the template quotes them")
}
