package manifest

import (
	"encoding/base64"
	"encoding/json"
	"errors"
	"strings"

	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/client-go/kubernetes/scheme"
	strictjson "sigs.k8s.io/json"

	"imgbuild/internal/text/problem"
)

// checkFields finds, in an object of a built-in kind, what the API server would refuse after others have been applied.
func (o object) checkFields(apiVersion string) error {
	typed, _ := scheme.Scheme.New(schema.FromAPIVersionAndKind(apiVersion, o.kind))
	if typed == nil {
		return nil // Only the cluster knows this kind.
	}
	unknown, err := strictjson.UnmarshalStrict(o.text, typed)
	if wrong, ok := errors.AsType[*json.UnmarshalTypeError](err); ok {
		found, _, _ := strings.Cut(wrong.Value, " ") // The rest is the value.
		return problem.Errorf("%s has a JSON %s in %.200s, which takes the type %s", o, found, wrong.Field, wrong.Type).
			WithRemedy("correct the value: text goes in quotes, and a number does not")
	}
	if _, ok := errors.AsType[base64.CorruptInputError](err); ok {
		return problem.Errorf("%s has data that is not base64", o).WithRemedy("encode it, or for a Secret put it under stringData")
	}
	switch {
	case err != nil:
		return problem.Errorf("%s has a quantity or a time that cannot be read", o).WithRemedy("write it as 500m, 2Gi or 2026-01-31T08:00:00Z")
	case len(unknown) > 0:
		return problem.Errorf("%s has the %.300s", o, unknown[0]).WithRemedy("check its spelling and its indentation")
	case o.lacksAnImage():
		return problem.Errorf("%s has a container with no image", o).WithRemedy("give it one")
	}
	return nil
}
