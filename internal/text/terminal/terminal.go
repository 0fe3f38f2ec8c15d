// Package terminal makes text from a file, a device or a server safe to print.
package terminal

import (
	"strings"
	"unicode"
)

// Line replaces with spaces whatever could steer a terminal, or pose as a further line or column.
func Line(text string) string {
	return strings.Map(func(r rune) rune {
		if unicode.IsPrint(r) {
			return r
		}
		return ' '
	}, text)
}

// Lines is Line for each line of text.
func Lines(text string) string {
	lines := strings.Split(text, "\n")
	for i, line := range lines {
		lines[i] = Line(line)
	}
	return strings.Join(lines, "\n")
}

// Words is Line with single spaces between the words, and none around them.
func Words(text string) string { return strings.Join(strings.Fields(Line(text)), " ") }

// Short is Words, cut off after limit characters.
func Short(text string, limit int) string {
	letters := []rune(Words(text))
	if len(letters) > limit {
		return string(letters[:limit]) + "..."
	}
	return string(letters)
}
