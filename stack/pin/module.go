package main

import (
	"encoding/json"
	"fmt"
	"os"
	"os/exec"
	"path"
	"path/filepath"
	"strings"

	"imgbuild/internal/sys/command"
)

// module is a go.mod that names only what is built. Go chooses the rest, as upstream has it.
type module struct {
	// dir has the module's Go files. file is its go.mod, unless it is absolute in dir too.
	dir, file  string
	directives []string
}

func newModule(name string) *module { return &module{dir: "stack/" + name, file: "go.mod"} }

func (m *module) path() string {
	if filepath.IsAbs(m.file) {
		return m.file
	}
	return filepath.Join(m.dir, m.file)
}

// require pins a module, and names the programs in it that are built as they are.
func (m *module) require(name, version string, programs ...string) {
	m.directives = append(m.directives, fmt.Sprintf("require %s v%s", name, version))
	for _, program := range programs {
		m.directives = append(m.directives, "tool "+path.Join(name, program))
	}
}

func (m *module) write() error {
	text := "// 'make pin' writes this file.\nmodule imgbuild/" + m.dir + "\n\ngo 1.26.0\n\n" + strings.Join(m.directives, "\n") + "\n"
	if err := os.WriteFile(m.path(), []byte(text), 0o644); err != nil {
		return err
	}
	_, err := runGo(m.dir, "mod", "tidy", "-modfile="+m.file)
	return err
}

// kubernetes returns the module for one version. Kubernetes asks for its own libraries as v0.0.0,
// and finds them in its tree. Each is also published, as v0.MINOR.PATCH.
func kubernetes(version string) (*module, error) {
	m := newModule("kubernetes")
	file, err := runGo("/", "list", "-m", "-f={{.GoMod}}", kubernetesModule+"@v"+version)
	if err != nil {
		return nil, err
	}
	text, err := runGo("/", "mod", "edit", "-json", file)
	if err != nil {
		return nil, err
	}
	var upstream struct {
		Require []struct{ Path, Version string }
	}
	if err := json.Unmarshal([]byte(text), &upstream); err != nil {
		return nil, err
	}
	m.require(kubernetesModule, version)
	published := "0" + strings.TrimPrefix(version, "1")
	for _, library := range upstream.Require {
		if library.Version == "v0.0.0" {
			m.require(library.Path, published)
			m.directives = append(m.directives, fmt.Sprintf("replace %s v0.0.0 => %[1]s v%s", library.Path, published))
		}
	}
	return m, nil
}

func runGo(dir string, args ...string) (string, error) {
	cmd := exec.Command("go", args...)
	cmd.Dir = dir
	output, err := command.Output(cmd)
	return strings.TrimSpace(output), err
}
