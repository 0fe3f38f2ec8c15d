package tomlfile

import (
	"bytes"
	"cmp"
	"errors"
	"fmt"
	"reflect"
	"regexp"
	"slices"
	"strings"

	"github.com/pelletier/go-toml/v2"
	"github.com/pelletier/go-toml/v2/unstable"

	"imgbuild/internal/text/problem"
	"imgbuild/internal/text/textfile"
)

// IsScalar reports whether the value is neither a table nor a list.
func (v *Value) IsScalar() bool { return v.Kind != unstable.Table && v.Kind != unstable.Array }

// Describe names the value's type for a message.
func (v *Value) Describe() string {
	switch v.Kind {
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

func (d *Decoder) wrongType(from *Value, want reflect.Type, at Place) error {
	key := at.Key()
	var expected, remedy string
	switch kind := want.Kind(); {
	case kind == reflect.Slice && want.Elem().Kind() == reflect.Struct:
		expected, remedy = "a list of tables", fmt.Sprintf("start each entry with [[%s]], in double brackets", key)
	case kind == reflect.Slice:
		expected, remedy = "a list", `put it in brackets, as in ["one", "two"]`
	case kind == reflect.Struct:
		expected, remedy = "a table", fmt.Sprintf("write [%s] with its keys (%s) below it", key, strings.Join(keysOf(want), ", "))
	case kind == reflect.Map:
		expected, remedy = "a table", fmt.Sprintf(`write [%s] with "KEY" = "VALUE" lines below it`, key)
	case kind == reflect.Int:
		expected, remedy = "a whole number", "write it without quotes"
	case kind == reflect.Bool:
		expected, remedy = "true or false", "write it without quotes"
	default:
		expected, remedy = "text", "write one value, in double quotes"
	}
	if strings.HasSuffix(at.Field, "]") {
		key += "[]"
	}
	return problem.New(fmt.Sprintf("this must be %s, not %s", expected, from.Describe()), cmp.Or(d.TypeRemedies[key], remedy))
}

func (d *Decoder) unknownKey(key string, valid []string) error {
	if _, near := problem.Nearest(key, valid); !near {
		if home, found := d.tableOf(key); found {
			return problem.New("this key is in the wrong table", "move it "+home)
		}
	}
	return problem.New("unknown key", problem.KeyRemedy(key, valid))
}

// tableOf finds the outermost table that has the key. In TOML a key belongs to the last
// header above it, which makes a misplaced one a common slip.
func (d *Decoder) tableOf(key string) (string, bool) {
	type table struct {
		name string
		typ  reflect.Type
	}
	for queue := []table{{typ: d.root}}; len(queue) > 0; queue = queue[1:] {
		next := queue[0]
		keys := keysOf(next.typ)
		if slices.Contains(keys, key) {
			if next.name == "" {
				return "to the top level, above the first [table]", true
			}
			return fmt.Sprintf("under [%s]", next.name), true
		}
		for i, name := range keys {
			typ := next.typ.Field(i).Type
			if typ.Kind() == reflect.Pointer {
				typ = typ.Elem()
			}
			if typ.Kind() == reflect.Struct {
				queue = append(queue, table{strings.TrimPrefix(next.name+"."+name, "."), typ})
			}
		}
	}
	return "", false
}

// syntaxRemedies recognise the usual slips by the line that they are on.
var syntaxRemedies = []struct {
	line   *regexp.Regexp
	remedy string
}{
	{regexp.MustCompile(`^\s*[\w.-]+/[\w./-]*\s*=`), `put a key that has a '/' in double quotes, as in "example.com/rack" = "a1"`},
	{regexp.MustCompile(`=\s*"[^"]*\\[^"\\nt]`), "put text that has a backslash in single quotes"},
	{regexp.MustCompile(`^\s*([\w.-]+\s*:|\{|---)`), "this file is TOML: write key = value"},
	{regexp.MustCompile(`^[^=]+=\s*[^\s"'\[{]`), "put the value in double quotes"},
}

func syntaxProblem(file string, text []byte, err error) error {
	found := problem.Problem{
		File:   file,
		Cause:  "this is not valid TOML (" + strings.TrimPrefix(err.Error(), "toml: ") + ")",
		Remedy: "check the quotes, commas and brackets on this line and the one before",
	}
	var line []byte
	if decodeErr, ok := errors.AsType[*toml.DecodeError](err); ok {
		found.Line, _ = decodeErr.Position()
		if lines := bytes.Split(text, []byte("\n")); found.Line >= 1 && found.Line <= len(lines) {
			line = lines[found.Line-1]
		}
	}
	if strings.Contains(err.Error(), "already") {
		found.Remedy = "write each key and each [table] once; an entry of a list has double brackets, as in [[name]]"
		return problem.List{found}
	}
	if bytes.ContainsAny(line, "“”„‘’") && strings.Contains(err.Error(), "U+00E2") {
		found.Cause, found.Remedy = "this line has curly quotes, as a word processor writes them", `use straight ones, as in "text"`
		return problem.List{found}
	}
	for _, known := range syntaxRemedies {
		if known.line.Match(line) {
			found.Remedy = known.remedy
			break
		}
	}
	found.Remedy = cmp.Or(textfile.PasteRemedy(text, found.Line), found.Remedy)
	return problem.List{found}
}
