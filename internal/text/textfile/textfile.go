// Package textfile reads text as editors and shells really save it.
package textfile

import (
	"bytes"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"unicode/utf8"

	"golang.org/x/text/encoding/charmap"
	"golang.org/x/text/encoding/unicode"

	"imgbuild/internal/text/problem"
)

var utf8BOM = []byte("\xef\xbb\xbf")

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
		return nil, problem.Errorf("%s is larger than the limit of %s", path, Size(limit)).WithRemedy("check that it is the file you meant")
	}
	return data, nil
}

func readError(path string, err error) error {
	var pathErr *fs.PathError
	if errors.As(err, &pathErr) {
		err = pathErr.Err
	}
	return problem.Errorf("cannot read %s (%w)", path, err).WithRemedy("check the path and its permissions")
}

// Decode returns data as UTF-8 with LF line ends and no byte order mark. It takes UTF-8
// and UTF-16, with or without the mark, and LF, CRLF or CR.
func Decode(data []byte) ([]byte, error) {
	if order, ok := utf16Order(data); ok {
		if len(data)%2 != 0 {
			return nil, problem.New("the UTF-16 text ends in the middle of a character", "save the file again, as UTF-8")
		}
		var err error
		if data, err = unicode.UTF16(order, unicode.IgnoreBOM).NewDecoder().Bytes(data); err != nil {
			return nil, problem.Errorf("the text is not valid UTF-16 (%w)", err).WithRemedy("save the file as UTF-8")
		}
	}
	// A tool that adds a mark does not always notice the one that is there.
	for bytes.HasPrefix(data, utf8BOM) {
		data = data[len(utf8BOM):]
	}
	if bytes.IndexByte(data, 0) >= 0 {
		return nil, problem.New("this is not text in UTF-8 or UTF-16", "check that it is the file you meant, and save it as UTF-8")
	}
	// CR CR LF is what CRLF becomes when Windows writes it in text mode.
	for _, lineEnd := range []string{"\r\r\n", "\r\n", "\r"} {
		data = bytes.ReplaceAll(data, []byte(lineEnd), []byte("\n"))
	}
	if !utf8.Valid(data) {
		return nil, problem.Errorf("line %d is not valid UTF-8", firstInvalidLine(data)).WithRemedy("save the file as UTF-8")
	}
	return data, nil
}

// DecodeLegacy is Decode for the CSV that Excel saves in the machine's code page. What is
// not Unicode is read as Windows-1252, so only the ASCII in the result is sure to be right.
func DecodeLegacy(data []byte) ([]byte, error) {
	if _, wide := utf16Order(data); !wide && !utf8.Valid(data) {
		var err error
		if data, err = charmap.Windows1252.NewDecoder().Bytes(bytes.TrimPrefix(data, utf8BOM)); err != nil {
			return nil, err
		}
	}
	return Decode(data)
}

// utf16Order recognises UTF-16 by its mark, or by the zero bytes that ASCII characters
// have on one side only.
func utf16Order(data []byte) (unicode.Endianness, bool) {
	switch {
	case bytes.HasPrefix(data, []byte{0xff, 0xfe}):
		return unicode.LittleEndian, true
	case bytes.HasPrefix(data, []byte{0xfe, 0xff}):
		return unicode.BigEndian, true
	}
	var zeros [2]int
	for i, b := range data {
		if b == 0 {
			zeros[i%2]++
		}
	}
	many := len(data) / 8
	switch {
	case zeros[1] > many && zeros[1] > 8*zeros[0]:
		return unicode.LittleEndian, true
	case zeros[0] > many && zeros[0] > 8*zeros[1]:
		return unicode.BigEndian, true
	}
	return unicode.LittleEndian, false
}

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

// Size spells a limit for a message: "4 MiB", "64 KiB" or "100 bytes".
func Size(size int64) string {
	switch {
	case size > 0 && size%(1<<20) == 0:
		return fmt.Sprintf("%d MiB", size>>20)
	case size > 0 && size%(1<<10) == 0:
		return fmt.Sprintf("%d KiB", size>>10)
	}
	return fmt.Sprintf("%d bytes", size)
}
