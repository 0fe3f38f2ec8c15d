package cli

import (
	"flag"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/spf13/cobra"
	"github.com/spf13/pflag"
)

var update = flag.Bool("update", false, "write the commands' reference pages")

const (
	referenceDir    = "../../docs/reference/commands"
	generatedNotice = "<!-- 'go generate ./pkg/cli' writes this page from the commands' help. -->\n"
)

func TestReferencePagesAreCurrent(t *testing.T) {
	pages := referencePages(newRootCommand())
	if *update {
		writePages(t, pages)
	}
	for name, want := range pages {
		if got, err := os.ReadFile(filepath.Join(referenceDir, name)); err != nil || string(got) != want {
			t.Errorf("%s is out of date: run 'go generate ./pkg/cli' (%v)", name, err)
		}
	}
	if files, _ := os.ReadDir(referenceDir); len(files) != len(pages) {
		t.Errorf("%s has %d files for %d pages: run 'go generate ./pkg/cli'", referenceDir, len(files), len(pages))
	}
}

func writePages(t *testing.T, pages map[string]string) {
	if err := os.RemoveAll(referenceDir); err != nil {
		t.Fatal(err)
	}
	if err := os.MkdirAll(referenceDir, 0o755); err != nil {
		t.Fatal(err)
	}
	for name, text := range pages {
		if err := os.WriteFile(filepath.Join(referenceDir, name), []byte(text), 0o644); err != nil {
			t.Fatal(err)
		}
	}
}

// referencePages returns an index, and a page for each top-level command, by file name.
func referencePages(root *cobra.Command) map[string]string {
	pages := map[string]string{}
	index := generatedNotice + "# Commands\n\n" + markup.Replace(root.Long) + "\n\n| Command | Does |\n|---|---|\n"
	for _, command := range visibleCommands(root) {
		name := command.Name() + ".md"
		index += fmt.Sprintf("| [`%s`](%s) | %s |\n", command.Name(), name, markup.Replace(command.Short))
		pages[name] = generatedNotice + referenceSection(command, "#")
		for _, child := range visibleCommands(command) {
			pages[name] += "\n" + referenceSection(child, "##")
		}
	}
	pages["README.md"] = index
	return pages
}

func visibleCommands(parent *cobra.Command) []*cobra.Command {
	return slices.DeleteFunc(slices.Clone(parent.Commands()), func(command *cobra.Command) bool { return command.Hidden })
}

func referenceSection(command *cobra.Command, headingMark string) string {
	description := command.Long
	if description == "" {
		description = command.Short + "."
	}
	section := fmt.Sprintf("%s %s\n\n%s\n", headingMark, command.CommandPath(), markup.Replace(description))
	if usage := strings.TrimSuffix(command.UseLine(), " [flags]"); usage != command.CommandPath() {
		section += "\n```text\n" + usage + "\n```\n"
	}
	if command.Example != "" {
		section += "\n```sh" + strings.ReplaceAll("\n"+command.Example, "\n  ", "\n") + "\n```\n"
	}
	var rows string
	command.LocalFlags().VisitAll(func(flag *pflag.Flag) {
		if !flag.Hidden {
			rows += flagRow(flag)
		}
	})
	if rows != "" {
		section += "\n| Flag | Meaning |\n|---|---|\n" + rows
	}
	return section
}

func flagRow(flag *pflag.Flag) string {
	argument, _ := pflag.UnquoteUsage(flag)
	name := strings.TrimSpace("--" + flag.Name + " " + strings.ToUpper(argument))
	if flag.Shorthand != "" {
		name = "-" + flag.Shorthand + ", " + name
	}
	prepareFlag(flag)
	escape := strings.NewReplacer("|", `\|`).Replace
	return fmt.Sprintf("| `%s` | %s |\n", escape(name), escape(flag.Usage))
}
