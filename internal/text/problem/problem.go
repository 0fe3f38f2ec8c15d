// Package problem reports bad input: where it is, what is wrong and what to do.
package problem

import (
	"cmp"
	"errors"
	"fmt"
	"slices"
	"strconv"
	"strings"
	"unicode"
)

// maxShown keeps the report on a wholly wrong file readable.
const maxShown = 100

// Problem is one mistake. Parts that do not apply are empty.
type Problem struct {
	File string `json:"file,omitempty"`
	Line int    `json:"line,omitempty"`
	// Field is the key in the file, or the flag.
	Field  string `json:"field,omitempty"`
	Cause  string `json:"cause"`
	Remedy string `json:"remedy,omitempty"`
}

// New returns a problem that does not know its place yet. At gives it one.
func New(cause, remedy string) error {
	return Problem{Cause: cause, Remedy: remedy}
}

// At places err in a file, keeping its cause and remedy apart if it is a Problem.
func At(file string, line int, field string, err error) Problem {
	var placed Problem
	if !errors.As(err, &placed) {
		placed.Cause = err.Error()
	}
	placed.File, placed.Line, placed.Field = file, line, field
	return placed
}

// Error reads "FILE:LINE: FIELD: CAUSE: REMEDY", on one line.
func (p Problem) Error() string {
	place := p.File
	if place != "" && p.Line > 0 {
		place += ":" + strconv.Itoa(p.Line)
	}
	parts := slices.DeleteFunc([]string{place, p.Field, p.Cause, p.Remedy}, func(part string) bool { return part == "" })
	// Keys come from the file, and must not steer the terminal.
	return strings.Map(func(r rune) rune {
		if unicode.IsControl(r) {
			return ' '
		}
		return r
	}, strings.Join(parts, ": "))
}

// List is all that is wrong with some input.
type List []Problem

// Add appends the problems in err, which may be nil, a Problem, a List, the result of
// errors.Join or any other error.
func (l *List) Add(err error) {
	switch err := err.(type) { //nolint:errorlint // unwrapping would lose the wrapper's words
	case nil:
	case Problem:
		*l = append(*l, err)
	case List:
		*l = append(*l, err...)
	case interface{ Unwrap() []error }:
		for _, inner := range err.Unwrap() {
			l.Add(inner)
		}
	default:
		*l = append(*l, Problem{Cause: err.Error()})
	}
}

// Err returns nil for an empty list. Otherwise it returns the list without repeats, with
// the problems of each file together and in the order of their lines.
func (l List) Err() error {
	if len(l) == 0 {
		return nil
	}
	var unique List
	seen := map[Problem]bool{}
	fileOrder := map[string]int{}
	for _, p := range l {
		if _, known := fileOrder[p.File]; !known {
			fileOrder[p.File] = len(fileOrder)
		}
		if !seen[p] {
			seen[p] = true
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
		return l[0].Error()
	}
	var text strings.Builder
	fmt.Fprintf(&text, "%d problems:", len(l))
	for _, p := range l[:min(len(l), maxShown)] {
		text.WriteString("\n  " + p.Error())
	}
	if len(l) > maxShown {
		fmt.Fprintf(&text, "\n  and %d more", len(l)-maxShown)
	}
	return text.String()
}
