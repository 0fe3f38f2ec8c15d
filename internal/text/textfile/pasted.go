package textfile

import "bytes"

// PasteRemedy looks at the line of a syntax error, and the one before it, for what copying
// from a web page or a word processor leaves behind. It returns what to do, or "".
func PasteRemedy(text []byte, line int) string {
	if bytes.HasPrefix(bytes.TrimSpace(text), []byte("```")) {
		return "remove the Markdown fence (```) from the start and the end of the file"
	}
	number := 0
	for content := range bytes.Lines(text) {
		switch number++; {
		case number < line-1:
		case number > max(line, 1):
			return ""
		case bytes.ContainsRune(content, '\u00a0'):
			return "replace the no-break spaces with plain ones"
		case bytes.ContainsAny(content, "“”‘’"):
			return `replace the curly quotes with straight ones (")`
		}
	}
	return ""
}
