// Package oneline makes text from a machine or a device safe to show.
package oneline

import (
	"strings"
	"unicode"
)

// Of returns the words of text, without what could steer a terminal or pose as a further line.
func Of(text string) string {
	return strings.Join(strings.FieldsFunc(text, func(r rune) bool { return r == ' ' || !unicode.IsPrint(r) }), " ")
}
