package tomlfile

import (
	"fmt"
	"reflect"
	"regexp"
	"slices"
	"strconv"
	"strings"

	"github.com/pelletier/go-toml/v2/unstable"

	"imgbuild/internal/text/problem"
)

// Decoder fills a struct whose fields have toml tags, and gathers the problems of one file.
type Decoder struct {
	File string
	// Unknown, if set, has the last word on a key that its table lacks. It gets the full
	// key and the usual problem, and returns nil to let the key pass.
	Unknown func(field string, v *Value, usual error) error
	// Pair, if set, checks each entry of a map[string]string, given the map's full key.
	Pair func(table, key string, v *Value) error
	// Numeric is a string type that takes a whole number too.
	Numeric reflect.Type
	// TypeRemedies replace the advice on a value of the wrong type, by its full key. That
	// of a list's entries ends in "[]".
	TypeRemedies map[string]string

	// Places is keyed by a pointer to each decoded value, so that a check needs only
	// the value's address to report on it.
	Places   map[any]Place
	Problems problem.List

	root reflect.Type
}

// Place is where a value was written.
type Place struct {
	// Field is the full key, as in "customizations.user[1].name".
	Field string
	Line  int
	// Broken marks a value of the wrong type, about which there is no more to say.
	Broken bool
}

var indices = regexp.MustCompile(`\[\d+\]`)

// Key returns the field without its indices.
func (p Place) Key() string { return indices.ReplaceAllString(p.Field, "") }

func (p Place) child(key string, line int) Place {
	return Place{Field: strings.TrimPrefix(p.Field+"."+key, "."), Line: line}
}

// Decode fills the struct that target points to, as far as the document allows.
func (d *Decoder) Decode(document *Value, target any) {
	to := reflect.ValueOf(target).Elem()
	d.root, d.Places = to.Type(), map[any]Place{}
	d.decode(document, to, Place{})
}

func (d *Decoder) decode(from *Value, to reflect.Value, at Place) {
	if err := d.assign(from, to, at); err != nil {
		d.Report(at, err)
		at.Broken = true
	}
	d.Places[to.Addr().Interface()] = at
}

func (d *Decoder) assign(from *Value, to reflect.Value, at Place) error {
	switch kind := to.Kind(); {
	case kind == reflect.Pointer:
		to.Set(reflect.New(to.Type().Elem()))
		d.decode(from, to.Elem(), at)
	case kind == reflect.Struct && from.Kind == unstable.Table:
		d.decodeTable(from, to, at)
	case kind == reflect.Map && from.Kind == unstable.Table && to.Type().Elem().Kind() == reflect.Pointer:
		to.Set(reflect.MakeMap(to.Type()))
		for _, name := range from.Keys {
			table, field := reflect.New(to.Type().Elem().Elem()), from.Fields[name]
			d.decode(field, table.Elem(), at.child(name, field.Line))
			to.SetMapIndex(reflect.ValueOf(name), table)
		}
	case kind == reflect.Map && from.Kind == unstable.Table:
		pairs := map[string]string{}
		d.decodePairs(from, "", pairs, at)
		to.Set(reflect.ValueOf(pairs))
	case kind == reflect.Slice && from.Kind == unstable.Array:
		to.Set(reflect.MakeSlice(to.Type(), len(from.Items), len(from.Items)))
		for i, item := range from.Items {
			d.decode(item, to.Index(i), Place{Field: fmt.Sprintf("%s[%d]", at.Field, i), Line: item.Line})
		}
	case kind == reflect.String && from.Kind == unstable.String:
		to.SetString(from.Text)
	case kind == reflect.Bool && from.Kind == unstable.Bool:
		to.SetBool(from.Text == "true")
	case from.Kind == unstable.Integer && (kind == reflect.Int || to.Type() == d.Numeric):
		number, err := strconv.ParseInt(from.Text, 0, strconv.IntSize)
		if err != nil {
			return problem.New("the number is out of range", "use a smaller one")
		}
		if kind == reflect.Int {
			to.SetInt(number)
		} else {
			to.SetString(strconv.FormatInt(number, 10))
		}
	default:
		return d.wrongType(from, to.Type(), at)
	}
	return nil
}

func keysOf(table reflect.Type) []string {
	var keys []string
	for field := range table.Fields() {
		if field.IsExported() {
			keys = append(keys, field.Tag.Get("toml"))
		}
	}
	return keys
}

func (d *Decoder) decodeTable(from *Value, to reflect.Value, at Place) {
	valid := keysOf(to.Type())
	for _, key := range from.Keys {
		field := from.Fields[key]
		here := at.child(key, field.Line)
		if index := slices.Index(valid, key); index >= 0 {
			d.decode(field, to.Field(index), here)
			continue
		}
		err := d.unknownKey(key, valid)
		if d.Unknown != nil {
			err = d.Unknown(here.Key(), field, err)
		}
		d.Report(here, err)
	}
}

// maxPairKey is the length of a label's key: a domain, a '/' and a name.
const maxPairKey = 253 + 1 + 63

// decodePairs takes an unquoted dotted key, which TOML reads as nested tables, as one
// key, and a number, a date or a boolean as the text that was written.
func (d *Decoder) decodePairs(from *Value, prefix string, pairs map[string]string, at Place) {
	for _, part := range from.Keys {
		key, field := prefix+part, from.Fields[part]
		here := at.child(strconv.Quote(key), field.Line)
		_, repeated := pairs[key]
		switch {
		case len(key) > maxPairKey:
			d.Report(Place{Field: at.Field, Line: field.Line}, problem.New(fmt.Sprintf("%.100q is not a valid key", key), "use a shorter one"))
		case len(field.Keys) > 0:
			d.decodePairs(field, key+".", pairs, at)
		case repeated:
			d.Report(here, problem.New("the key is given twice", "remove one"))
		default:
			if err := d.checkPair(at.Key(), key, field); err != nil {
				d.Report(here, err)
			} else {
				pairs[key] = field.Text
			}
		}
	}
}

func (d *Decoder) checkPair(table, key string, v *Value) error {
	if d.Pair != nil {
		if err := d.Pair(table, key, v); err != nil {
			return err
		}
	}
	if !v.IsScalar() {
		return problem.New("this must be one value, not "+v.Describe(), `write "KEY" = "VALUE"`)
	}
	return nil
}
