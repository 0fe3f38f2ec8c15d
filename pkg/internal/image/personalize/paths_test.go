package personalize

import (
	"os"
	"path/filepath"
	"testing"

	"imgbuild/pkg/internal/input/field"
	"imgbuild/pkg/nodeconfig"
)

func TestWhatIgnitionWouldNotOverwriteIsRefused(t *testing.T) {
	config := filepath.Join(t.TempDir(), "a.bu")
	err := os.WriteFile(config, []byte(`variant: fcos
version: 1.6.0
storage:
  files:
    - {path: /etc/a, contents: {inline: x}}
    - {path: /etc/b, contents: {inline: x}, overwrite: true}
    - {path: /etc/c, append: [{inline: x}]}
    - {path: /etc/link, append: [{inline: x}]}
    - {path: /etc/new, contents: {inline: x}}
  directories:
    - {path: /etc/dir}
    - {path: /etc/d}
  links:
    - {path: /etc/same, target: there}
    - {path: /etc/other, target: elsewhere}
`), 0o600)
	equal(t, err, nil)
	link := field.Entry{Link: "there"}
	result := must(must(Load(Options{Configs: []string{config}})).Render(Target{Role: nodeconfig.Worker}))
	err = result.CheckPaths(map[string]field.Entry{
		"/etc/a": {}, "/etc/b": {}, "/etc/c": {}, "/etc/d": {}, "/etc/dir": {Directory: true}, "/etc/link": link, "/etc/same": link, "/etc/other": link,
	})
	equal(t, places(err), []string{
		"a.bu:5 storage.files[0].path", "a.bu:8 storage.files[3].path", "a.bu:12 storage.directories[1].path", "a.bu:15 storage.links[1].path",
	})
}
