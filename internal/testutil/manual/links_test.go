package manual

import (
	"fmt"
	"os"
	"path"
	"path/filepath"
	"regexp"
	"strings"
	"testing"
)

// anchors returns PAGE#ANCHOR for each heading, as GitHub makes them.
func anchors(m Manual) map[string]bool {
	dropped := regexp.MustCompile(`\]\([^)]*\)|[^\pL\pN _-]`)
	all := map[string]bool{}
	for _, heading := range m.Find(`(?m)^#+ (.*)$`) {
		first := heading.Page + "#" + strings.ReplaceAll(strings.ToLower(dropped.ReplaceAllString(heading.Text, "")), " ", "-")
		anchor := first
		for repeat := 1; all[anchor]; repeat++ {
			anchor = fmt.Sprint(first, "-", repeat)
		}
		all[anchor] = true
	}
	return all
}

func TestEveryLinkLeadsSomewhereAndTheREADMEToEveryPage(t *testing.T) {
	m := Read(t)
	headings, fromREADME := anchors(m), map[string]bool{"README.md": true}
	for _, link := range m.Find(`\]\(([^)]*)\)`) {
		if strings.Contains(link.Text, "://") {
			continue
		}
		file, anchor, hasAnchor := strings.Cut(link.Text, "#")
		target := link.Page
		if file != "" {
			target = path.Join(path.Dir(link.Page), file)
		}
		if _, err := os.Stat(filepath.Join(m.Root, target)); err != nil || !filepath.IsLocal(target) {
			t.Errorf("%s: the checkout has no %s", link.Place, target)
		} else if hasAnchor && !headings[target+"#"+anchor] {
			t.Errorf("%s: %s has no heading for #%s", link.Place, target, anchor)
		}
		fromREADME[target] = fromREADME[target] || path.Base(link.Page) == "README.md"
	}
	for _, page := range m.Pages {
		if !fromREADME[page] {
			t.Errorf("README.md has no link to %s", page)
		}
	}
}
