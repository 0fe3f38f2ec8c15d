// Package textfile reads text as editors and shells really save it.
package textfile

import (
	"bytes"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"strings"
	"unicode/utf8"

	"github.com/dustin/go-humanize"
	"golang.org/x/text/encoding/unicode"
	"golang.org/x/text/transform"

	"imgbuild/internal/text/problem"
)

// Read returns the decoded text of a file of at most limit bytes. It reads no further
// than the limit, so a pipe or a device that never ends is refused too. Errors name path.
func Read(path string, limit int64) ([]byte, error) {
	data, err := ReadBytes(path, limit)
	if err != nil {
		return nil, err
	}
	text, err := Decode(data)
	if err != nil {
		return nil, fmt.Errorf("%s: %w", path, err)
	}
	return text, nil
}

// ReadBytes is Read without the decoding.
func ReadBytes(path string, limit int64) ([]byte, error) {
	file, err := os.Open(path)
	if err != nil {
		return nil, readError(path, err)
	}
	defer file.Close()
	if info, err := file.Stat(); err == nil && info.IsDir() {
		return nil, problem.Errorf("%s is a folder", path).WithRemedy("name a file")
	}
	data, err := io.ReadAll(io.LimitReader(file, limit+1))
	if err != nil {
		return nil, readError(path, err)
	}
	if int64(len(data)) > limit {
		return nil, problem.Errorf("%s is larger than the limit of %s", path, humanize.IBytes(uint64(limit))).WithRemedy("check that it is the file you meant")
	}
	return data, nil
}

func readError(path string, err error) error {
	if pathErr, ok := errors.AsType[*fs.PathError](err); ok {
		err = pathErr.Err
	}
	return problem.Errorf("cannot read %s (%w)", path, err).WithRemedy("check the path and its permissions")
}

// Decode returns data as UTF-8 with LF line ends. It takes UTF-8, and UTF-16 with a byte order mark.
func Decode(data []byte) ([]byte, error) {
	text, err := DecodeASCII(data)
	if err == nil && !utf8.Valid(text) {
		return nil, problem.Errorf("line %d is not valid UTF-8", firstInvalidLine(text)).WithRemedy("save the file as UTF-8")
	}
	return text, err
}

// DecodeASCII is Decode for a format in which only ASCII counts, such as PEM. It leaves other
// bytes as they are, so the file may also be in a Windows code page.
func DecodeASCII(data []byte) ([]byte, error) {
	text, _, err := transform.Bytes(unicode.BOMOverride(transform.Nop), data)
	if err != nil || bytes.IndexByte(text, 0) >= 0 {
		return nil, problem.New("this is not text, or it is UTF-16 without a byte order mark",
			"check that it is the file you meant, and save it as UTF-8")
	}
	return []byte(lineEnds.Replace(string(text))), nil
}

// lineEnds includes CR CR LF, which is what CRLF becomes when Windows writes it in text mode.
var lineEnds = strings.NewReplacer("\r\r\n", "\n", "\r\n", "\n", "\r", "\n")

func firstInvalidLine(data []byte) int {
	number := 0
	for line := range bytes.Lines(data) {
		number++
		if !utf8.Valid(line) {
			break
		}
	}
	return number
}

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
