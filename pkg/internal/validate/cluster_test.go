package validate

import "testing"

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
