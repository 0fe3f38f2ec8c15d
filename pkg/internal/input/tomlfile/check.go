package tomlfile

import (
	"fmt"
	"strconv"

	"github.com/pelletier/go-toml/v2/unstable"

	"imgbuild/internal/text/problem"
)

// Rule checks a value and returns its normal form.
type Rule func(text string) (string, error)

// Report places err, which may be nil.
func (d *Decoder) Report(at Place, err error) {
	if err != nil && !at.Broken {
		d.Problems = append(d.Problems, problem.At(d.File, at.Line, at.Field, err))
	}
}

// Fail reports on the value that pointer points to.
func (d *Decoder) Fail(pointer any, cause, remedy string) {
	d.Report(d.Places[pointer], problem.New(cause, remedy))
}

// Apply runs a rule on a value and says whether it passed.
func (d *Decoder) Apply(text *string, check Rule) bool {
	normal, err := check(*text)
	if err != nil {
		d.Report(d.Places[text], err)
		return false
	}
	*text = normal
	return true
}

// Optional is Apply for a key that may be absent or empty.
func (d *Decoder) Optional(text *string, check Rule) bool {
	return *text != "" && d.Apply(text, check)
}

// Required is Apply for a key that its table must have.
func (d *Decoder) Required(table any, key string, text *string, check Rule) bool {
	if _, written := d.Places[text]; !written {
		d.Fail(table, "the key "+key+" is missing", "add it")
		return false
	}
	return d.Apply(text, check)
}

// Each is Apply for a list.
func (d *Decoder) Each(texts []string, check Rule) {
	for i := range texts {
		d.Apply(&texts[i], check)
	}
}

// Seen is what Unique has met, and where.
type Seen map[string]Place

// Unique reports a value whose key is in seen, and otherwise adds it.
func (d *Decoder) Unique(seen Seen, key string, pointer any) {
	if first, repeated := seen[key]; repeated {
		d.Fail(pointer, fmt.Sprintf("%s is also on line %d", key, first.Line), "keep one of the two")
		return
	}
	seen[key] = d.Places[pointer]
}

// CheckVersion refuses a document whose version key is another number than known. The
// other keys of such a file are not this release's to judge.
func CheckVersion(file string, document *Value, known int) error {
	version := document.Fields["version"]
	if version == nil || version.Kind != unstable.Integer || version.Text == strconv.Itoa(known) {
		return nil
	}
	return problem.Problem{File: file, Line: version.Line, Field: "version",
		Cause:  fmt.Sprintf("the file has format version %.20s and this release reads version %d", version.Text, known),
		Remedy: "use the imgbuild release that wrote it"}
}
