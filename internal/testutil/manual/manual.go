// Package manual reads the README and docs/, for the tests that hold them to the code.
package manual

import (
	"fmt"
	"io/fs"
	"os"
	"path"
	"regexp"
	"strings"
	"testing"

	"imgbuild/internal/testutil/testneed"
)

// Place is a line of a page.
type Place struct {
	// Page is a path from the top of the checkout.
	Page string
	Line int
}

func (p Place) String() string { return fmt.Sprintf("%s:%d", p.Page, p.Line) }

// Block is a fenced or an indented block.
type Block struct {
	Place
	// Language and File are the words after the fence, as in "toml node.toml".
	Language, File string
	Text           string
}

// Prose is the text between two blocks.
type Prose struct {
	Place
	Text string
}

// Manual is all of its pages.
type Manual struct {
	// Root is the top of the checkout.
	Root   string
	Pages  []string
	Blocks []Block
	Prose  []Prose
}

// Read finds the checkout above the test's folder.
func Read(t testing.TB) Manual {
	t.Helper()
	root := testneed.Checkout(t)
	m, checkout := Manual{Root: root, Pages: []string{"README.md", "CONTRIBUTING.md"}}, os.DirFS(root)
	err := fs.WalkDir(checkout, "docs", func(name string, _ fs.DirEntry, err error) error {
		if path.Ext(name) == ".md" {
			m.Pages = append(m.Pages, name)
		}
		return err
	})
	testneed.Must(t, err)
	for _, page := range m.Pages {
		text, err := fs.ReadFile(checkout, page)
		testneed.Must(t, err)
		m.split(page, string(text))
	}
	return m
}

// block matches a fence, which may be in a list item, or lines that are indented after an empty one.
var block = regexp.MustCompile("(?m)^( *)```(\\S*) *(.*)\n((?s:.*?))^ *```$|^\n((?:    .*\n)+)")

func (m *Manual) split(page, text string) {
	at := func(offset int) Place { return Place{page, 1 + strings.Count(text[:offset], "\n")} }
	end := 0
	for _, span := range block.FindAllStringIndex(text, -1) {
		parts := block.FindStringSubmatch(text[span[0]:span[1]])
		indent, body := parts[1], parts[4]
		if parts[5] != "" {
			indent, body = "    ", parts[5]
		}
		m.Prose = append(m.Prose, Prose{at(end), text[end:span[0]]})
		m.Blocks = append(m.Blocks, Block{at(span[0]), parts[2], parts[3], strings.ReplaceAll("\n"+body, "\n"+indent, "\n")[1:]})
		end = span[1]
	}
	m.Prose = append(m.Prose, Prose{at(end), text[end:]})
}

// Match is the first group of a pattern.
type Match struct {
	Place
	Text string
}

// Find searches the prose.
func (m Manual) Find(pattern string) (matches []Match) {
	expression := regexp.MustCompile(pattern)
	for _, prose := range m.Prose {
		for _, span := range expression.FindAllStringSubmatchIndex(prose.Text, -1) {
			place := Place{prose.Page, prose.Line + strings.Count(prose.Text[:span[0]], "\n")}
			matches = append(matches, Match{place, prose.Text[span[2]:span[3]]})
		}
	}
	return matches
}
