package cli

import (
	"errors"
	"fmt"
	"regexp"
	"slices"
	"strings"
	"testing"

	"github.com/spf13/cobra"

	"imgbuild/internal/testutil/manual"
)

// wholeTree is new each time, since parsing leaves its marks in the flags.
func wholeTree() *cobra.Command {
	root := newRootCommand()
	addCompletion(root)
	root.InitDefaultVersionFlag()
	for _, command := range descendants(root) {
		command.InitDefaultHelpFlag()
	}
	return root
}

func descendants(command *cobra.Command) []*cobra.Command {
	all := []*cobra.Command{command}
	for _, child := range command.Commands() {
		all = append(all, descendants(child)...)
	}
	return all
}

// parseOnly does what cobra does before it runs a command.
func parseOnly(args []string) (*cobra.Command, error) {
	command, rest, err := wholeTree().Find(args)
	if err == nil {
		err = command.ParseFlags(rest)
	}
	if err != nil {
		return command, err
	}
	return command, errors.Join(command.ValidateArgs(command.Flags().Args()), command.ValidateRequiredFlags(), command.ValidateFlagGroups())
}

var flagName = regexp.MustCompile(`(?:^|[ \[|` + "`" + `])--([a-z][a-z-]*)`)

// parseMention checks the names in a command that a sentence quotes, which may lack its arguments.
func parseMention(root *cobra.Command, text string) (*cobra.Command, error) {
	command := root
	for word := range strings.FieldsSeq(text) {
		if !command.HasSubCommands() || !regexp.MustCompile(`^[a-z][a-z-]*$`).MatchString(word) {
			break
		}
		i := slices.IndexFunc(command.Commands(), func(child *cobra.Command) bool { return child.Name() == word })
		if i < 0 {
			return command, fmt.Errorf("%s has no command %s", command.CommandPath(), word)
		}
		command = command.Commands()[i]
	}
	for _, flag := range flagName.FindAllStringSubmatch(text, -1) {
		if command.Flag(flag[1]) == nil && command != root {
			return command, fmt.Errorf("%s has no flag --%s", command.CommandPath(), flag[1])
		}
	}
	return command, nil
}

func TestCommandLinesInTheManualAndTheHelpParse(t *testing.T) {
	calls := manual.Read(t).Calls("imgbuild")
	if len(calls) == 0 {
		t.Fatal("the manual has none")
	}
	for _, command := range descendants(wholeTree()) {
		calls = append(calls, manual.CallsIn(manual.Place{Page: command.CommandPath() + " --help"}, command.Example, "imgbuild")...)
	}
	for _, call := range calls {
		if _, err := parseOnly(call.Args); err != nil {
			t.Errorf("%s: %q: %v", call.Place, call.Args, err)
		}
	}
}

func TestCommandsThatTheManualQuotesExist(t *testing.T) {
	root := wholeTree()
	for _, span := range manual.Read(t).Find("`([^`]+)`") {
		text, whole := strings.CutPrefix(strings.Join(strings.Fields(span.Text), " "), "imgbuild ")
		first, _, _ := strings.Cut(text, " ")
		// The agent has an upgrade command too.
		if top, _, _ := root.Find([]string{first}); !whole && (top == nil || top == root || strings.HasPrefix(text, "upgrade -")) {
			continue
		}
		if _, err := parseMention(root, text); err != nil {
			t.Errorf("%s: %v", span.Place, err)
		}
	}
}

func TestFlagsInTheManualsTablesExist(t *testing.T) {
	commands := descendants(wholeTree())
	for _, cell := range manual.Read(t).Find("(?m)^\\| (`--.*?) \\|") {
		for _, flag := range flagName.FindAllStringSubmatch(cell.Text, -1) {
			if !slices.ContainsFunc(commands, func(command *cobra.Command) bool { return command.Flag(flag[1]) != nil }) {
				t.Errorf("%s: no command has --%s", cell.Place, flag[1])
			}
		}
	}
}
