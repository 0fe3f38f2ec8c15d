package validate

import (
	"regexp"
	"testing"
)

func TestAClustersFilesAreToldByContent(t *testing.T) {
	const rows = "name,role\na,worker\n"
	for text, kind := range map[string]string{
		rows:                               "inventory",
		"sep=;\nName;MAC\na;":              "inventory",
		"B\xfcro\n" + rows:                 "inventory",
		"version = 1\n[[machine]]\nname=7": "inventory",
		"version = 1\nendpoint = 'a'":      "cluster-settings",
		"kind: KubeletConfiguration":       "pool",

		"apiVersion: v1\nkind: ConfigMap\nmetadata: {name: a}\ndata:\n  a: |\n    kind: Config\n    variant: fcos":     "manifest",
		"[[customizations.files]]\npath = '/etc/a'\ndata = '''\nendpoint = 1\n[[machine]]\nkind: Pod\n" + rows + "'''": "blueprint",
	} {
		if report := validate(t, text); report.Kind != kind {
			t.Errorf("%q is a %q, want a %s: %v", text, report.Kind, kind, report.Problems)
		}
	}
}

func TestTheClusterExamplesInTheDocsAreValid(t *testing.T) {
	for _, example := range []struct{ page, language, prefix, kind string }{
		{"cluster.md", "toml", "", "cluster-settings"},
		{"cluster.md", "yaml", "kind: KubeletConfiguration\n", "pool"},
		{"inventory.md", "csv", "", "inventory"},
		{"inventory.md", "toml", "", "inventory"},
	} {
		block := regexp.MustCompile("(?s)```" + example.language + "\n(.*?)```").FindStringSubmatch(readDoc(t, example.page))
		if block == nil {
			t.Fatalf("%s has no %s", example.page, example.language)
		}
		if report := validate(t, example.prefix+block[1]); !report.Valid || report.Kind != example.kind || len(report.Notices) > 0 {
			t.Errorf("%s: %+v", example.page, report)
		}
	}
}
