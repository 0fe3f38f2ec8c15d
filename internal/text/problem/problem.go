// Package problem is the error value for people: where something is wrong, what is wrong and what to do.
package problem

import (
	"errors"
	"fmt"
	"slices"
	"strconv"
	"strings"

	"imgbuild/internal/text/terminal"
)

// Problem is an error with a cause, a remedy and a place. Parts that do not apply are empty.
type Problem struct {
	File string `json:"file,omitempty"`
	Line int    `json:"line,omitempty"`
	// Field is the key in the file, or the flag.
	Field  string `json:"field,omitempty"`
	Cause  string `json:"cause"`
	Remedy string `json:"remedy,omitempty"`

	wrapped error
}

// New returns a problem without a place. At gives it one.
func New(cause, remedy string) error {
	return Problem{Cause: cause, Remedy: remedy}
}

// Errorf formats a cause like fmt.Errorf, and so wraps the operands of %w.
func Errorf(format string, args ...any) Problem {
	err := fmt.Errorf(format, args...)
	return Problem{Cause: err.Error(), wrapped: err}
}

// WithRemedy returns the problem with a formatted remedy.
func (p Problem) WithRemedy(format string, args ...any) error {
	p.Remedy = fmt.Sprintf(format, args...)
	return p
}

// Of returns any error as a problem with the same text. It has a remedy if err ends with a Problem that has one.
func Of(err error) Problem {
	if whole, ok := err.(Problem); ok { //nolint:errorlint // a wrapper's words belong to the cause
		return whole
	}
	if inner, ok := errors.AsType[Problem](err); ok && inner.Remedy != "" {
		if cause, last := strings.CutSuffix(err.Error(), ": "+inner.Remedy); last {
			return Problem{Cause: cause, Remedy: inner.Remedy, wrapped: err}
		}
	}
	return Problem{Cause: err.Error(), wrapped: err}
}

// At places err in a file.
func At(file string, line int, field string, err error) Problem {
	placed := Of(err)
	placed.File, placed.Line, placed.Field = file, line, field
	return placed
}

// Error reads "FILE:LINE: FIELD: CAUSE: REMEDY".
func (p Problem) Error() string {
	place := p.File
	if place != "" && p.Line > 0 {
		place += ":" + strconv.Itoa(p.Line)
	}
	parts := slices.DeleteFunc([]string{place, p.Field, p.Cause, p.Remedy}, func(part string) bool { return part == "" })
	text := strings.Join(parts, ": ")
	if place == "" && p.Field == "" {
		return terminal.Lines(text) // It may quote a program's output.
	}
	return terminal.Line(text)
}

func (p Problem) Unwrap() error { return p.wrapped }

// Unfinished says how to finish work that has stopped halfway. The user needs that after an interrupt too.
type Unfinished struct{ error }

// Unfinishedf formats like fmt.Errorf.
func Unfinishedf(format string, args ...any) error { return Unfinished{fmt.Errorf(format, args...)} }

func (u Unfinished) Unwrap() error { return u.error }
