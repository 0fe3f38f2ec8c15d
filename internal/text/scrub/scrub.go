// Package scrub takes secrets out of logs.
package scrub

import (
	"bytes"
	"encoding/base64"
	"encoding/json"
	"regexp"
	"slices"
	"strings"
	"sync"
)

const (
	mask = "[removed]"
	// A shorter value, such as "admin", would take ordinary words with it.
	minSecretSize = 6
)

// shapes match what is secret by its look. The first group stays.
var shapes = []string{
	`()(?s:-----BEGIN [A-Z ]*PRIVATE KEY-----.*?(?:-----END [A-Z ]*PRIVATE KEY-----|$))`,
	`(\b[a-z0-9]{6}\.)[a-z0-9]{16}\b`,
	`()\beyJ[\w-]{8,}\.[\w-]{8,}\.[\w-]*`,
	`(?i)(\b(?:bearer|basic) )[\w.~+/=-]{16,}`,
	`(://)[^\s/@"]+:[^\s/@"]+@`,
	`(https?://[^\s"?]+\?)[^\s"]*(?i:token|key|sig|secret|pass)[^\s"\\]*`,
	`((?:imgbuild\.join[-_]url|ignition\.config\.url)="?)[^\s"]+`,
	`()\$(?:[156y]|2[aby])\$[\w./$=,]{20,}`,
	`(?i)((?:password|passwd|key-data|api[_-]?key|secret[_-]?key|[_-]secret|[_-]token|"auth)\\?"?(?:=| = |: ?)\\?"?)[^\s"\\,}\[]+`,
}

// compiled is made on first use, which on most nodes never comes.
var compiled = sync.OnceValue(func() (all []*regexp.Regexp) {
	for _, shape := range shapes {
		all = append(all, regexp.MustCompile(shape))
	}
	return all
})

// LooksSecret reports whether a text holds something that has the shape of a secret.
func LooksSecret(text []byte) bool {
	return slices.ContainsFunc(compiled(), func(shape *regexp.Regexp) bool { return shape.Match(text) })
}

// Scrubber removes secrets from text. Its zero value knows only their shapes.
type Scrubber struct{ known *strings.Replacer }

// New also removes these values: as they are, in JSON and in base64.
func New(values [][]byte) Scrubber {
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
	return Scrubber{strings.NewReplacer(pairs...)}
}

// Scrub returns the text without them.
func (s Scrubber) Scrub(text []byte) []byte {
	if s.known != nil {
		text = []byte(s.known.Replace(string(text)))
	}
	for _, shape := range compiled() {
		text = shape.ReplaceAll(text, []byte("${1}"+mask))
	}
	return text
}
