package blueprint

import (
	"cmp"
	"fmt"
	"reflect"
	"regexp"
	"slices"
	"strconv"
	"strings"

	"github.com/pelletier/go-toml/v2/unstable"

	"imgbuild/internal/label"
	"imgbuild/internal/problem"
)

// reader decodes and checks one file.
type reader struct {
	file string
	// dir is the file's folder, absolute.
	dir string
	// places is keyed by a pointer to each decoded value, so that a check needs only
	// the value's address to report on it.
	places   map[any]place
	problems problem.List
}

// place is where a value was written.
type place struct {
	// field is the full key, as in "customizations.user[1].name".
	field string
	line  int
	// broken marks a value of the wrong type, about which there is no more to say.
	broken bool
}

var indices = regexp.MustCompile(`\[\d+\]`)

// key returns the field without its indices.
func (p place) key() string { return indices.ReplaceAllString(p.field, "") }

func (p place) child(key string, line int) place {
	return place{field: strings.TrimPrefix(p.field+"."+key, "."), line: line}
}

func (r *reader) report(at place, err error) {
	if err != nil && !at.broken {
		r.problems = append(r.problems, problem.At(r.file, at.line, at.field, err))
	}
}

func (r *reader) decode(from *value, to reflect.Value, at place) {
	if err := r.assign(from, to, at); err != nil {
		r.report(at, err)
		at.broken = true
	}
	r.places[to.Addr().Interface()] = at
}

func (r *reader) assign(from *value, to reflect.Value, at place) error {
	switch kind := to.Kind(); {
	case kind == reflect.Pointer:
		to.Set(reflect.New(to.Type().Elem()))
		r.decode(from, to.Elem(), at)
	case kind == reflect.Struct && from.kind == unstable.Table:
		r.decodeTable(from, to, at)
	case kind == reflect.Map && from.kind == unstable.Table:
		labels := map[string]string{}
		r.decodeLabels(from, "", labels, at)
		to.Set(reflect.ValueOf(labels))
	case kind == reflect.Slice && from.kind == unstable.Array:
		to.Set(reflect.MakeSlice(to.Type(), len(from.items), len(from.items)))
		for i, item := range from.items {
			r.decode(item, to.Index(i), place{field: fmt.Sprintf("%s[%d]", at.field, i), line: item.line})
		}
	case kind == reflect.String && from.kind == unstable.String:
		to.SetString(from.text)
	case kind == reflect.Bool && from.kind == unstable.Bool:
		to.SetBool(from.text == "true")
	case from.kind == unstable.Integer && (kind == reflect.Int || to.Type() == reflect.TypeFor[Owner]()):
		number, err := strconv.ParseInt(from.text, 0, strconv.IntSize)
		if err != nil {
			return problem.New("the number is out of range", "use a smaller one")
		}
		if kind == reflect.Int {
			to.SetInt(number)
		} else {
			to.SetString(strconv.FormatInt(number, 10))
		}
	default:
		return wrongType(from, to.Type(), at.key())
	}
	return nil
}

func tomlKeys(table reflect.Type) []string {
	var keys []string
	for field := range table.Fields() {
		if field.IsExported() {
			keys = append(keys, field.Tag.Get("toml"))
		}
	}
	return keys
}

func (r *reader) decodeTable(from *value, to reflect.Value, at place) {
	valid := tomlKeys(to.Type())
	for _, key := range from.keys {
		field := from.fields[key]
		here := at.child(key, field.line)
		if index := slices.Index(valid, key); index >= 0 {
			r.decode(field, to.Field(index), here)
		} else {
			r.report(here, refuseKey(at.key(), key, field, valid))
		}
	}
}

// maxLabelKey is the length of a domain, a '/' and a name.
const maxLabelKey = 253 + 1 + 63

// decodeLabels takes an unquoted dotted key, which TOML reads as nested tables, as one
// key, and a number, a date or a boolean as the text that was written.
func (r *reader) decodeLabels(from *value, prefix string, labels map[string]string, at place) {
	for _, part := range from.keys {
		key, field := prefix+part, from.fields[part]
		here := at.child(strconv.Quote(key), field.line)
		_, repeated := labels[key]
		switch {
		case len(key) > maxLabelKey:
			r.report(place{field: at.field, line: field.line}, label.CheckSyntax(key, ""))
		case len(field.keys) > 0:
			r.decodeLabels(field, key+".", labels, at)
		case key == "taints" && field.kind == unstable.Array:
			r.report(here, problem.New("taints is a key of [node]", "move it under [node], above [node.labels]"))
		case field.kind == unstable.Array || field.kind == unstable.Table:
			r.report(here, problem.New("a label has one value, not "+describe(field), `write "KEY" = "VALUE"`))
		case repeated:
			r.report(here, problem.New("the label is given twice", "remove one"))
		default:
			labels[key] = field.text
			r.report(here, label.CheckCustom(key, field.text))
		}
	}
}

func describe(v *value) string {
	switch v.kind {
	case unstable.Table:
		return "a table"
	case unstable.Array:
		return "a list"
	case unstable.String:
		return "text"
	case unstable.Bool:
		return "a boolean"
	case unstable.Integer, unstable.Float:
		return "a number"
	}
	return "a date or a time"
}

func wrongType(from *value, want reflect.Type, key string) error {
	var expected, remedy string
	switch kind := want.Kind(); {
	case kind == reflect.Slice && want.Elem().Kind() == reflect.Struct:
		expected, remedy = "a list of tables", fmt.Sprintf("start each entry with [[%s]], in double brackets", key)
	case kind == reflect.Slice:
		expected, remedy = "a list", `put it in brackets, as in ["one", "two"]`
	case key == "packages":
		expected, remedy = "a table", `write each as [[packages]] with name = "NAME" below it`
	case kind == reflect.Struct:
		expected, remedy = "a table", fmt.Sprintf("write [%s] with its keys (%s) below it", key, strings.Join(tomlKeys(want), ", "))
	case kind == reflect.Map:
		expected, remedy = "a table", fmt.Sprintf(`write [%s] with "KEY" = "VALUE" lines below it`, key)
	case kind == reflect.Int:
		expected, remedy = "a whole number", "write it without quotes"
	case kind == reflect.Bool:
		expected, remedy = "true or false", "write it without quotes"
	case strings.HasSuffix(key, ".mode"):
		expected, remedy = "text", `write the octal mode in quotes, as in "0644"`
	default:
		expected, remedy = "text", "write one value, in double quotes"
	}
	return problem.New(fmt.Sprintf("this must be %s, not %s", expected, describe(from)), remedy)
}

// origins lists the places of the checked and normalised values, secrets aside.
func (r *reader) origins() []origin {
	var origins []origin
	for pointer, at := range r.places {
		o := origin{field: at.key(), file: r.file, line: at.line}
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

var secretKeys = []string{"customizations.user.password", "customizations.files.data", "join.url"}
