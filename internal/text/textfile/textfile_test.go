package textfile

import (
	"errors"
	"io/fs"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"golang.org/x/text/encoding"
	"golang.org/x/text/encoding/unicode"
)

func TestDecodeGivesTheSameTextHoweverItWasSaved(t *testing.T) {
	const want = "name = \"Café 一 👩\"\n\n[table]\n"
	encodings := map[string]encoding.Encoding{
		"UTF-8":             unicode.UTF8,
		"UTF-8 with BOM":    unicode.UTF8BOM,
		"UTF-16LE with BOM": unicode.UTF16(unicode.LittleEndian, unicode.UseBOM),
		"UTF-16BE with BOM": unicode.UTF16(unicode.BigEndian, unicode.UseBOM),
	}
	for name, enc := range encodings {
		for _, lineEnd := range []string{"\n", "\r\n", "\r", "\r\r\n"} {
			saved, err := enc.NewEncoder().String(strings.ReplaceAll(want, "\n", lineEnd))
			if err != nil {
				t.Fatal(err)
			}
			if got, err := Decode([]byte(saved)); err != nil || string(got) != want {
				t.Errorf("%s with %q: got %q, %v", name, lineEnd, got, err)
			}
		}
	}
}

func TestDecodeRefusesWhatIsNotText(t *testing.T) {
	for data, want := range map[string]string{
		"a\nCaf\xe9\n":     "line 2 is not valid UTF-8",
		"\x00\x00\x00\x00": "not text",
		"a\x00b\x00":       "UTF-16 without a byte order mark",
	} {
		if _, err := Decode([]byte(data)); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("%q: got %v, want %q", data, err, want)
		}
	}
}

func TestReadStopsAtTheLimit(t *testing.T) {
	path := filepath.Join(t.TempDir(), "file")
	if _, err := Read(path, 4); !errors.Is(err, fs.ErrNotExist) {
		t.Errorf("a missing file: %v", err)
	}
	if err := os.WriteFile(path, []byte("four"), 0o600); err != nil {
		t.Fatal(err)
	}
	if text, err := Read(path, 4); err != nil || string(text) != "four" {
		t.Errorf("at the limit: %q, %v", text, err)
	}
	for name, want := range map[string]string{path: "limit of 3 B", "/dev/zero": "limit of 3 B", t.TempDir(): "is a folder"} {
		if _, err := Read(name, 3); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("%s: got %v, want %q", name, err, want)
		}
	}
}
