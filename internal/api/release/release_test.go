package release

import (
	"bytes"
	"crypto/ed25519"
	"math/rand/v2"
	"reflect"
	"strings"
	"testing"

	"golang.org/x/text/encoding/unicode"

	"imgbuild/pkg/nodeconfig"
)

var key = ed25519.NewKeyFromSeed(make([]byte, ed25519.SeedSize))

func sample(t *testing.T) (Release, []byte) {
	signed, err := Sign(Release{Sequence: 7, Role: nodeconfig.Worker, Name: "caf\u00e9 <&>", Commit: strings.Repeat("ab", 32),
		Deltas: []Delta{{From: strings.Repeat("cd", 32), Cost: Cost{Download: 10}, SHA256: strings.Repeat("ef", 32)}}}, key)
	if err != nil {
		t.Fatal(err)
	}
	text, err := Index{Releases: []Signed{signed}}.Encode()
	if err != nil {
		t.Fatal(err)
	}
	return signed.Release, text
}

func verified(text []byte) (Release, bool) {
	index, err := ReadIndex(bytes.NewReader(text))
	if err != nil || len(index.Releases) != 1 || index.Releases[0].Verify(key.Public().(ed25519.PublicKey)) != nil {
		return Release{}, false
	}
	return index.Releases[0].Release, true
}

func TestIndexOutlastsBeingSavedOnWindows(t *testing.T) {
	want, text := sample(t)
	crlf := bytes.ReplaceAll(text, []byte("\n"), []byte("\r\n"))
	wide, _ := unicode.UTF16(unicode.LittleEndian, unicode.UseBOM).NewEncoder().Bytes(crlf)
	for _, saved := range [][]byte{text, crlf, append([]byte("\ufeff"), crlf...), wide} {
		if got, ok := verified(saved); !ok || !reflect.DeepEqual(got, want) {
			t.Errorf("%.20q gives %+v", saved, got)
		}
	}
}

func TestNoChangeOfAByteChangesWhatIsVerified(t *testing.T) {
	want, text := sample(t)
	random := rand.New(rand.NewPCG(1, 2))
	for i := range text {
		changed := bytes.Clone(text)
		changed[i] ^= 1 << random.IntN(7)
		for _, damaged := range [][]byte{changed, text[:i]} {
			if got, ok := verified(damaged); ok && !reflect.DeepEqual(got, want) {
				t.Fatalf("byte %d gives %+v", i, got)
			}
		}
	}
}

func TestIndexOfALaterFormatOrPastTheLimitSaysSo(t *testing.T) {
	for text, want := range map[string]string{`{"version":2,"releases":7}`: "format version 2",
		strings.Repeat(" ", MaxIndexSize+1): "past the limit", "<html>": "damaged"} {
		if _, err := ReadIndex(strings.NewReader(text)); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("got %v, want %q", err, want)
		}
	}
}

func TestURLHoldsNoSecret(t *testing.T) {
	for _, text := range []string{"https://me:hunter2@example.test/r", "https://example.test/r?hunter2", "ftp://example.test/hunter2", "hunter2"} {
		if _, err := ParseURL(text); err == nil || strings.Contains(err.Error(), "hunter2") {
			t.Errorf("%s: got %v", text, err)
		}
	}
	if got, err := ParseURL(" http://example.test/r/releases.json\r\n"); got != "http://example.test/r" {
		t.Errorf("got %q, %v", got, err)
	}
}
