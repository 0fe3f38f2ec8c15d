package blueprint

import (
	"cmp"
	"reflect"
	"slices"

	"imgbuild/internal/kube/label"
	"imgbuild/internal/text/problem"
	"imgbuild/pkg/internal/input/tomlfile"
)

// reader decodes and checks one file.
type reader struct {
	tomlfile.Decoder
	// dir is the file's folder, absolute.
	dir string
	// distro is the base that the file is checked for.
	distro string
}

func newReader(file, dir string) *reader {
	return &reader{dir: dir, Decoder: tomlfile.Decoder{
		File: file, Unknown: refuseKey, Pair: checkLabel, Numeric: reflect.TypeFor[Owner](), TypeRemedies: typeRemedies,
	}}
}

const modeRemedy = `write the octal mode in quotes, as in "0644"`

var typeRemedies = map[string]string{
	"packages[]":                      `write each as [[packages]] with name = "NAME" below it`,
	"customizations.files.mode":       modeRemedy,
	"customizations.directories.mode": modeRemedy,
}

func checkLabel(_, key string, v *tomlfile.Value) error {
	switch {
	case v.IsScalar():
		return label.CheckCustom(key, v.Text)
	case key == "taints":
		return problem.New("taints is a key of [node]", "move it under [node], above [node.labels]")
	}
	return problem.New("a label has one value, not "+v.Describe(), `write "KEY" = "VALUE"`)
}

// origins lists the places of the checked and normalised values, secrets aside.
func (r *reader) origins() []origin {
	var origins []origin
	for pointer, at := range r.Places {
		o := origin{field: at.Key(), file: r.File, line: at.Line}
		if v := reflect.ValueOf(pointer).Elem(); v.Kind() == reflect.String && !slices.Contains(secretKeys, o.field) {
			o.value = v.String()
		}
		origins = append(origins, o)
	}
	slices.SortFunc(origins, func(a, b origin) int {
		return cmp.Or(cmp.Compare(a.line, b.line), cmp.Compare(a.field, b.field), cmp.Compare(a.value, b.value))
	})
	return origins
}

var secretKeys = []string{"customizations.user.password", "customizations.files.data", "join.url", "network.wifi_password"}
