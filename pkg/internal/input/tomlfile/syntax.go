package tomlfile

import (
	"bytes"
	"cmp"
	"errors"
	"regexp"
	"strings"

	"github.com/pelletier/go-toml/v2"

	"imgbuild/internal/text/problem"
	"imgbuild/internal/text/textfile"
)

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
	var decodeErr *toml.DecodeError
	if errors.As(err, &decodeErr) {
		found.Line, _ = decodeErr.Position()
		if lines := bytes.Split(text, []byte("\n")); found.Line >= 1 && found.Line <= len(lines) {
			line = lines[found.Line-1]
		}
	}
	if strings.Contains(err.Error(), "already") {
		found.Remedy = "write each key and each [table] once; an entry of a list has double brackets, as in [[name]]"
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
