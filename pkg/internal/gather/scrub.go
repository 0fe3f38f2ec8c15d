package gather

import (
	"bytes"
	"encoding/base64"
	"encoding/json"
	"regexp"
	"slices"
	"strings"
)

const (
	mask = "[removed]"
	// A shorter value, such as "admin", would take ordinary words with it.
	minSecretSize = 6
	maxSecretSize = 16 << 10
)

// shapes match what is secret by its look. The first group stays.
var shapes = []*regexp.Regexp{
	regexp.MustCompile(`()(?s:-----BEGIN [A-Z ]*PRIVATE KEY-----.*?(?:-----END [A-Z ]*PRIVATE KEY-----|$))`),
	regexp.MustCompile(`(\b[a-z0-9]{6}\.)[a-z0-9]{16}\b`),
	regexp.MustCompile(`()\beyJ[\w-]{8,}\.[\w-]{8,}\.[\w-]*`),
	regexp.MustCompile(`(?i)(\b(?:bearer|basic) )[\w.~+/=-]{16,}`),
	regexp.MustCompile(`(://)[^\s/@"]+:[^\s/@"]+@`),
	regexp.MustCompile(`(https?://[^\s"?]+\?)[^\s"]*(?i:token|key|sig|secret|pass)[^\s"\\]*`),
	regexp.MustCompile(`()\$(?:[156y]|2[aby])\$[\w./$=,]{20,}`),
	regexp.MustCompile(`(?i)((?:password|passwd|key-data|api[_-]?key|secret[_-]?key|[_-]secret|[_-]token)\\?"?(?:=|: ?)\\?"?)[^\s"\\,}\[]+`),
}

// scrubber removes secrets from text. Its zero value knows only their shapes.
type scrubber struct{ known *strings.Replacer }

// newScrubber also removes these values: as they are, in JSON and in base64.
func newScrubber(values [][]byte) scrubber {
	var forms, pairs []string
	for _, value := range values {
		if trimmed := bytes.TrimSpace(value); len(trimmed) >= minSecretSize {
			quoted, _ := json.Marshal(string(trimmed)) // Any string can be.
			forms = append(forms, string(trimmed), string(quoted[1:len(quoted)-1]), base64.StdEncoding.EncodeToString(value))
		}
	}
	// The longest first, or one that starts with another would leave its end behind.
	slices.SortFunc(forms, func(a, b string) int { return len(b) - len(a) })
	for _, form := range forms {
		pairs = append(pairs, form, mask)
	}
	return scrubber{strings.NewReplacer(pairs...)}
}

func (s scrubber) scrub(text []byte) []byte {
	if s.known != nil {
		text = []byte(s.known.Replace(string(text)))
	}
	for _, shape := range shapes {
		text = shape.ReplaceAll(text, []byte("${1}"+mask))
	}
	return text
}
