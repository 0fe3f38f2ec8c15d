package inventory

import (
	"bytes"
	"encoding/csv"
	"errors"
	"fmt"
	"io"
	"regexp"
	"slices"
	"strings"
	"unicode"

	"imgbuild/internal/text/problem"
)

// newCSVReader takes a quote inside a cell, as in 19" rack, as text.
func newCSVReader(text []byte, delimiter rune) *csv.Reader {
	records := csv.NewReader(bytes.NewReader(text))
	records.Comma, records.FieldsPerRecord, records.LazyQuotes = delimiter, -1, true
	records.TrimLeadingSpace = delimiter != '\t'
	return records
}

func (r *reader) readCSV(text []byte) {
	h := findHeader(text)
	if h.known == 0 {
		r.report(0, "", problem.New("no row names the columns", "start with the row "+strings.TrimSpace(Header)))
		return
	}
	columns, usable := r.columns(h)
	if !usable || !r.checkQuotes(text, h) {
		return
	}
	for records := newCSVReader(text, h.delimiter); len(r.entries) <= maxRows; {
		if len(r.problems)+len(r.Notices) > maxRows {
			r.report(0, "", problem.New(fmt.Sprintf("more than %d rows are not machines", maxRows), "check that it is the file you meant"))
			return
		}
		cells, err := records.Read()
		if err != nil { // With lazy quotes, only the end of the file is one.
			return
		}
		line, _ := records.FieldPos(0)
		if line <= h.line || isComment(cells, columns) || slices.Equal(cells, h.cells) {
			continue
		}
		if len(r.entries) > 0 && isTotal(cells, columns) {
			r.Notices.Add(problem.Problem{File: r.Path, Line: line, Cause: "this row is a total, and is skipped",
				Remedy: "if it is a machine, give it a role or a MAC"})
		} else if spilled(cells, columns) {
			r.report(line, "", problem.New(fmt.Sprintf("this row has %d cells and the header has %d", len(cells), len(columns)),
				fmt.Sprintf("put a cell that holds %q in double quotes", h.delimiter)))
		} else if e := csvEntry(line, cells, columns, h.cells); len(e.cells) > 0 {
			r.entries = append(r.entries, e)
		} else if !isEmpty(cells) {
			r.Notices.Add(problem.Problem{File: r.Path, Line: line, Cause: "this row has nothing in the columns that are read, and is skipped"})
		}
	}
}

// checkQuotes finds a quote that is never closed, which would swallow the rows below it.
func (r *reader) checkQuotes(text []byte, h header) bool {
	records := newCSVReader(text, h.delimiter)
	records.LazyQuotes = false
	for {
		_, err := records.Read()
		var parseErr *csv.ParseError
		switch {
		case errors.Is(err, io.EOF):
			return true
		case errors.As(err, &parseErr) && errors.Is(err, csv.ErrQuote) && parseErr.StartLine >= h.line:
			r.report(parseErr.StartLine, "", problem.New("a cell starts with a double quote and does not end with one",
				`close the quote right before the next delimiter, and write a quote inside it as ""`))
			return false
		}
	}
}

func isEmpty(cells []string) bool {
	return !slices.ContainsFunc(cells, func(text string) bool { return trim(text) != "" })
}

// isComment does not take "#3" in a column of the user's own for one.
func isComment(cells, columns []string) bool {
	first := trim(cells[0])
	if first == "```" { // The fence above the header has passed as a title.
		return true
	}
	return strings.HasPrefix(first, "#") && !mangled.MatchString(first) && (columns[0] != "" || isEmpty(cells[1:]))
}

var (
	totalLabel = regexp.MustCompile(`(?i)^((grand |sub)?totals?|sum|count)(:? [\w ]*|:)?$`)
	// count leaves a serial number of digits alone.
	count = regexp.MustCompile(`^\d{0,5}$`)
)

// isTotal holds for the row that a spreadsheet adds below a table: a word such as Total, and then
// only counts in our columns.
func isTotal(cells, columns []string) bool {
	first := slices.IndexFunc(cells, func(text string) bool { return trim(text) != "" })
	if first < 0 || !totalLabel.MatchString(trim(cells[first])) {
		return false
	}
	for i := first + 1; i < min(len(cells), len(columns)); i++ {
		if columns[i] != "" && !count.MatchString(trim(cells[i])) {
			return false
		}
	}
	return true
}

// spilled reports whether a cell has a delimiter in it and no quotes round it.
func spilled(cells, columns []string) bool {
	if len(cells) <= len(columns) {
		return false
	}
	// A second label would vanish in a column of notes.
	next := slices.Index(columns, columnLabels) + 1
	return !isEmpty(cells[len(columns):]) || next > 0 && next < len(columns) && columns[next] == "" && strings.Contains(cells[next], "=")
}

func csvEntry(line int, cells, columns, headings []string) entry {
	e := entry{line: line, cells: map[string]cell{}}
	for i, text := range cells[:min(len(cells), len(columns))] {
		text = plain(text)
		switch column := columns[i]; {
		case text == "" || column == "":
		case column == columnSubnet && !isSubnet(headings[i], text):
		case column == columnDNS:
			e.cells[column] = cell{e.cells[column].text + " " + text, line}
		default:
			e.cells[column] = cell{text, line}
		}
	}
	e.labels, e.taints = split(e.cells[columnLabels]), split(e.cells[columnTaints])
	return e
}

// plain takes off the two guards that keep a spreadsheet from reading text as a number.
func plain(text string) string {
	text = trim(text)
	if inner, guarded := strings.CutPrefix(text, `="`); guarded && strings.HasSuffix(inner, `"`) {
		return trim(strings.TrimSuffix(inner, `"`))
	}
	return strings.TrimPrefix(text, "'")
}

var (
	spaceBefore = regexp.MustCompile(` +([=:])`)
	// spaceAfter does not match "a= b=1" or "a= example.com/b", which are two labels each.
	spaceAfter = regexp.MustCompile(`([=:]) +([\w.-]+(?:[\s,;|:]|$))`)
)

// tighten makes "rack = a1" one word.
func tighten(text string) string {
	text = spaceBefore.ReplaceAllString(text, "$1")
	for range 2 { // In "a= b: NoSchedule" the first match takes the second one's colon.
		text = spaceAfter.ReplaceAllString(text, "$1$2")
	}
	return text
}

// isSeparator holds for what surely ends a label or a taint. A space may also be a part of one.
func isSeparator(r rune) bool { return strings.ContainsRune(",;|\n", r) }

// split parts the labels or taints of one cell.
func split(c cell) []cell {
	var parts []cell
	for part := range strings.FieldsFuncSeq(tighten(c.text), func(r rune) bool { return unicode.IsSpace(r) || isSeparator(r) }) {
		parts = append(parts, cell{part, c.line})
	}
	return parts
}

// commaInValue matches "site=Washington, DC", and not "rack=a1, gpu".
var commaInValue = regexp.MustCompile(`([\w./-]+=[\w.-]+, *[A-Z][\w.-]*) *(?:[,;|\n]|$)`)

// checkSpaces refuses a cell of labels in which a space may belong to a key or a value, as in "site=New York".
func checkSpaces(labels string) error {
	if found := commaInValue.FindStringSubmatch(tighten(labels)); found != nil {
		return problem.New(fmt.Sprintf("%.100q is one label with a comma, or two labels", found[1]),
			"a label cannot hold a comma, so write '-' in its place; put ';' between two labels")
	}
	isPlainWord := func(word string) bool { return !strings.ContainsAny(word, "=/") }
	for group := range strings.FieldsFuncSeq(tighten(labels), isSeparator) {
		words := strings.Fields(group)
		for i := 1; i < len(words); i++ {
			first, second := words[i-1], words[i]
			inValue := strings.Contains(first, "=") && isPlainWord(second)
			inKey := isPlainWord(first) && first != strings.ToLower(first)
			if inValue || inKey {
				return problem.New(fmt.Sprintf("%.100q is one label with a space, or two labels", first+" "+second),
					"a label cannot hold a space, so write '-' in its place; put ';' between two labels")
			}
		}
	}
	return nil
}
