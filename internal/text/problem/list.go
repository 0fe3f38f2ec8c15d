package problem

import (
	"cmp"
	"fmt"
	"slices"
	"strings"

	"imgbuild/internal/text/terminal"
)

// maxShown keeps the report on a wholly wrong file readable.
const maxShown = 100

// List is all that is wrong with some input.
type List []Problem

// Add appends the problems in err, which may be nil, a Problem, a List, the result of
// errors.Join or any other error.
func (l *List) Add(err error) {
	switch err := err.(type) { //nolint:errorlint // unwrapping would lose the wrapper's words
	case nil:
	case List:
		*l = append(*l, err...)
	case interface{ Unwrap() []error }:
		for _, inner := range err.Unwrap() {
			l.Add(inner)
		}
	default:
		*l = append(*l, Of(err))
	}
}

// Err returns nil for an empty list. Otherwise it returns the list without repeats, with
// the problems of each file together and in the order of their lines.
func (l List) Err() error {
	if len(l) == 0 {
		return nil
	}
	var unique List
	seen := map[string]bool{}
	fileOrder := map[string]int{}
	for _, p := range l {
		if _, known := fileOrder[p.File]; !known {
			fileOrder[p.File] = len(fileOrder)
		}
		if !seen[p.Error()] {
			seen[p.Error()] = true
			unique = append(unique, p)
		}
	}
	slices.SortStableFunc(unique, func(a, b Problem) int {
		return cmp.Or(cmp.Compare(fileOrder[a.File], fileOrder[b.File]), cmp.Compare(a.Line, b.Line))
	})
	return unique
}

// Error prints each problem on a line of its own.
func (l List) Error() string {
	if len(l) == 1 {
		return terminal.Line(l[0].Error())
	}
	var text strings.Builder
	fmt.Fprintf(&text, "%d problems:", len(l))
	for _, p := range l[:min(len(l), maxShown)] {
		text.WriteString("\n  " + terminal.Line(p.Error()))
	}
	if len(l) > maxShown {
		fmt.Fprintf(&text, "\n  and %d more", len(l)-maxShown)
	}
	return text.String()
}

// Unwrap returns the last problem, whose remedy ends the text.
func (l List) Unwrap() error {
	if len(l) == 0 {
		return nil
	}
	return l[len(l)-1]
}
