package personalize

import (
	"os"
	"path/filepath"
	"strings"
	"testing"

	"imgbuild/pkg/internal/cluster/inventory"
	"imgbuild/pkg/nodeconfig"
)

func butaneWith(path, text string) string {
	return header + "storage:\n  files:\n    - path: " + path + "\n      mode: 0600\n      contents: {inline: '" + text + "'}\n"
}

func TestAnIdentityIsForOneNamedMachine(t *testing.T) {
	for _, path := range []string{"/etc/machine-id", "/etc/ssh/ssh_host_ed25519_key"} {
		text := butaneWith(path, "0123456789abcdef0123456789abcdef")
		configs := []string{write(t, "id.bu", text)}
		hostname := write(t, "name.bu", butaneWith("/etc/hostname", "box"))
		dir, _ := newCluster(t, "10.0.0.1:6443")
		rows := "name,butane\nbox,own.bu\ntwin-1,both.bu\ntwin-2,./both.bu\nplain,\n"
		for name, text := range map[string]string{"own.bu": text, "both.bu": text, "inventory.csv": rows} {
			succeed(t, os.WriteFile(filepath.Join(dir, name), []byte(text), 0o600))
		}
		load := func(name string, configs ...string) *Site { return must(Load(Options{Name: name, Configs: configs})) }
		forRow := func(s *Site, name string) *Site {
			row, _, err := inventory.Named(dir, name)
			succeed(t, err)
			return must(s.ForRow(dir, row))
		}
		blank := Target{Role: nodeconfig.Worker}
		holding := Target{Role: nodeconfig.Worker, Embedded: must(load("box", configs...).Render(blank)).Ignition}
		over := func(target Target) Target {
			target.Outside = true
			return target
		}
		for what, test := range map[string]struct {
			site    *Site
			target  Target
			refused bool
		}{
			"no name":                     {load("", configs...), blank, true},
			"a name":                      {load("box", configs...), blank, false},
			"a host name":                 {load("", configs[0], hostname), blank, false},
			"an empty file":               {load("", write(t, "empty.bu", butaneWith(path, ""))), blank, false},
			"each machine of a lab":       {load("", configs...).ForMachine("box"), over(blank), true},
			"each row":                    {forRow(load("", configs...), "plain"), blank, true},
			"one row by its name":         {forRow(load("plain", configs...), "plain"), blank, false},
			"a row's own file":            {forRow(load(""), "box"), blank, false},
			"a file of two rows":          {forRow(load(""), "twin-1"), blank, true},
			"its image again":             {load(""), holding, false},
			"its image for another":       {load("other"), holding, true},
			"another with its own":        {load("other", configs...), holding, false},
			"its image for each row":      {forRow(load(""), "plain"), holding, true},
			"its image for a pool":        {load("").ForMachine("other"), over(holding), true},
			"its image for one rehearsal": {load("").ForMachine("other"), holding, false},
		} {
			_, err := test.site.Render(test.target)
			if (err != nil) != test.refused || err != nil && !strings.Contains(err.Error(), path) {
				t.Errorf("%s, %s: got %v", path, what, err)
			}
		}
	}
}
