package manifest

import (
	"encoding/json"
	"fmt"
	"os"
	"path/filepath"
	"reflect"
	"slices"
	"strings"
	"testing"

	"sigs.k8s.io/yaml"

	"imgbuild/internal/api/clusterspec"
	"imgbuild/internal/text/problem"
)

const secret = "apiVersion: v1\nkind: Secret\nmetadata: {name: a}\n"

func configMap(name string) string {
	return fmt.Sprintf(`{"apiVersion":"v1","kind":"ConfigMap","metadata":{"name":%q}}`, name)
}

func must(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func folder(t *testing.T, files map[string]string) string {
	t.Helper()
	dir := t.TempDir()
	for name, text := range files {
		must(t, os.MkdirAll(filepath.Dir(filepath.Join(dir, name)), 0o755))
		must(t, os.WriteFile(filepath.Join(dir, name), []byte(text), 0o644))
	}
	return dir
}

func TestAFolderGivesItsObjectsInOrder(t *testing.T) {
	dir := folder(t, map[string]string{
		"a.yaml": "---\r\n# none\r\n---\r\nkind: ConfigMap\r\napiVersion: v1\r\nmetadata: {name: a1, uid: x, resourceVersion: '7'}\r\n...\r\n--- " +
			configMap("a2"),
		"b/c.YML": "apiVersion: v1\nkind: List\nitems:\n- " + configMap("c1") +
			"\n- {apiVersion: v1, kind: ConfigMapList, items: [{metadata: {name: c2}}]}\n- {apiVersion: v1, kind: List}",
		"d.json":     "\ufeff" + configMap("d1") + "\n[" + configMap("d2") + "]",
		"empty.yaml": "# later\n", "e.yaml.txt": "?",
		".hidden.yaml": "?", ".git/f.yaml": "?", "a.yaml~": "?", "#a.yaml#": "?", "a.yaml.orig": "?", "README.md": "?",
	})
	manifests, notices, err := readDir(dir)
	must(t, err)
	var got []string
	for _, m := range manifests {
		got = append(got, m.File)
		for _, object := range m.Objects {
			got = append(got, string(object))
		}
	}
	want := []string{"a.yaml", configMap("a1"), configMap("a2"), "b/c.YML", configMap("c1"), configMap("c2"), "d.json", configMap("d1"), configMap("d2")}
	if !slices.Equal(got, want) || len(notices) != 1 || filepath.Base(notices[0].File) != "e.yaml.txt" {
		t.Errorf("got %q, notices %v", got, notices)
	}
}

func TestYAMLMeansWhatItDoesToKubectl(t *testing.T) {
	text := []byte("apiVersion: example.com/v1\nkind: Thing\nmetadata: {name: a}\n" + `base: &base {a: 1, b: 2}
merged: {<<: *base, b: 3}
values: [yes, "yes", Off, !!str no, 0644, 0x1f, 1e3, 1_000, 9007199254740993, 2001-02-03, 12:30, ~, "", 1.10, !!binary aGk=]
8080: port
folded: >
  one
  two
`)
	objects, _, err := Parse("f", text)
	must(t, err)
	reference, err := yaml.YAMLToJSON(text)
	must(t, err)
	var got, want map[string]json.RawMessage
	must(t, json.Unmarshal(objects[0], &got))
	must(t, json.Unmarshal(reference, &want))
	if !reflect.DeepEqual(got, want) {
		t.Errorf("got  %s\nwant %s", objects[0], reference)
	}
}

func TestMistakesHaveALineAndQuoteNoContent(t *testing.T) {
	bomb := "a0: &a0 " + strings.Repeat("hunter2", 1000) + "\n"
	for i := range 20 {
		bomb += fmt.Sprintf("a%d: &a%[1]d [*a%d, *a%[2]d]\n", i+1, i)
	}
	for text, want := range map[string]string{
		secret + "data: a: hunter2":                  "f.json:4: this is not valid YAML",
		secret + "data: *hunter2":                    "put it in quotes",
		secret + "data: !!int hunter2":               "f.json:4: this value has a YAML tag",
		secret + "data: !hunter2 a":                  "f.json:4: this value has a YAML tag",
		secret + "data: {{ hunter2 }}":               "helm template",
		secret + "data: &a [*a]":                     "past the limit",
		secret + bomb:                                "past the limit",
		secret + secret:                              "f.json:4: this key is also on line 1",
		secret + "---\n" + secret:                    `f.json:5: the Secret "a" is also at f.json:1`,
		secret + "---\nhunter2":                      "f.json:5: this has no apiVersion",
		"\n{\"a\":\nhunter2}":                        "f.json:3: this is not valid JSON",
		"apiVersion: v1\nkind: List\nitems:\n- {}\n": "f.json:4: this has no kind",

		secret + "data: " + strings.Repeat("hunter2", 250_000):                       "Kubernetes stores at most",
		strings.Replace(secret, "name", "generateName", 1):                           "has no metadata.name",
		strings.Replace(secret, "name: a", "name: a, namespace: 7", 1):               "namespace is not text",
		strings.Replace(secret, "name: a", "name: a, namespace: imgbuild-system", 1): "imgbuild's own",
		"apiVersion: kustomize.config.k8s.io/v1beta1\nkind: Kustomization":           "name it kustomization.yaml",
	} {
		_, _, err := Parse("f.json", []byte(text))
		var problems problem.List
		problems.Add(err)
		if len(problems) != 1 || !strings.Contains(err.Error(), want) || strings.Contains(err.Error(), "hunter2") || problems[0].Remedy == "" {
			t.Errorf("%.100q:\n got %.300v\nwant %s", text, err, want)
		}
	}
}

func TestAFolderReportsAllAtOnce(t *testing.T) {
	const deployment = "apiVersion: apps/%s\nkind: Deployment\nmetadata: {name: a, namespace: %s}\n"
	dir := folder(t, map[string]string{
		"a.yaml": fmt.Sprintf(deployment, "v1", "null"),
		"b.yaml": fmt.Sprintf(deployment+"---\n"+deployment, "v1", "other", "v2", "default"),
	})
	must(t, os.Symlink(".", filepath.Join(dir, "loop")))
	_, _, err := readDir(dir)
	want := fmt.Sprintf(`2 problems:
  %[1]s/loop: this is neither a file nor a link to one: put a copy here instead
  %[1]s/b.yaml:5: the Deployment "a" is also at %[1]s/a.yaml:1: keep one of the two`, dir)
	if err == nil || err.Error() != want {
		t.Errorf("got %v", err)
	}
}

func readDir(dir string) ([]clusterspec.Manifest, problem.List, error) {
	set := NewSet()
	set.AddDir(dir)
	return set.Manifests()
}
