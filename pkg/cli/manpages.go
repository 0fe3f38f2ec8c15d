package cli

import (
	"os"
	"slices"
	"strings"

	"github.com/spf13/cobra"
	"github.com/spf13/cobra/doc"
	"github.com/spf13/pflag"
)

//go:generate go test -run TestReferencePagesAreCurrent -update

// newManualCommand is for 'make install' and for packagers. SOURCE_DATE_EPOCH dates the pages.
func newManualCommand() *cobra.Command {
	return &cobra.Command{
		Use:    "manual DIR",
		Short:  "Write a man page for each command",
		Hidden: true,
		Args:   cobra.ExactArgs(1),
		RunE: func(command *cobra.Command, args []string) error {
			if err := os.MkdirAll(args[0], 0o755); err != nil {
				return err
			}
			prepareForManual(command.Root())
			return doc.GenManTree(command.Root(), &doc.GenManHeader{Section: "1", Source: "imgbuild " + version, Manual: "imgbuild manual"}, args[0])
		},
	}
}

// markup is what a help text means literally, and the generator would take for Markdown.
var markup = strings.NewReplacer("<", `\<`, "*", `\*`, "_", `\_`)

func prepareForManual(command *cobra.Command) {
	command.DisableAutoGenTag = true
	command.Long = markup.Replace(command.Long)
	command.NonInheritedFlags().VisitAll(prepareFlag)
	for _, child := range command.Commands() {
		prepareForManual(child)
	}
}

// prepareFlag has the page read as the help does. The generator shows a flag's default in place of its argument.
func prepareFlag(flag *pflag.Flag) {
	argument, usage := pflag.UnquoteUsage(flag)
	if argument != "" {
		if !slices.Contains([]string{"", "0", "0s", "[]"}, flag.DefValue) {
			usage += " (default " + strings.Trim(flag.DefValue, "[]") + ")"
		}
		flag.DefValue, flag.Value = strings.ToUpper(argument), unquoted{flag.Value}
	}
	flag.Usage = markup.Replace(usage)
}

// unquoted hides that a value is a string, which the generator would put in quotes.
type unquoted struct{ pflag.Value }

func (unquoted) Type() string { return "" }
