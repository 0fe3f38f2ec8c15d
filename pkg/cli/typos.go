package cli

import (
	"errors"
	"slices"

	"github.com/spf13/cobra"
	"github.com/spf13/pflag"

	"imgbuild/internal/text/problem"
)

// noSuchCommand checks a group's arguments. cobra suggests a command only at the top.
func noSuchCommand(group *cobra.Command, args []string) error {
	err := cobra.NoArgs(group, args)
	if err == nil {
		return nil
	}
	var names []string
	for _, child := range group.Commands() {
		if child.IsAvailableCommand() {
			names = append(names, child.Name())
		}
	}
	return suggest(err, args[0], names)
}

func noSuchFlag(command *cobra.Command, err error) error {
	if invalid, ok := errors.AsType[*pflag.InvalidValueError](err); ok && errors.Is(err, errRepeatedFlag) {
		return repeatedFlag(invalid.GetFlag())
	}
	unknown, ok := errors.AsType[*pflag.NotExistError](err)
	if !ok {
		return err
	}
	if command.HasSubCommands() && command.HasParent() {
		return flagOfNoCommand(command, err)
	}
	if unknown.GetSpecifiedShortnames() != "" {
		return err
	}
	var names []string
	command.Flags().VisitAll(func(flag *pflag.Flag) { names = append(names, "--"+flag.Name) })
	return suggest(err, "--"+unknown.GetSpecifiedName(), names)
}

// flagOfNoCommand is for a flag that a group got. It is meant for a command whose name is mistyped or missing.
func flagOfNoCommand(group *cobra.Command, err error) error {
	if words := group.Flags().Args(); len(words) > 0 {
		return noSuchCommand(group, words)
	}
	return problem.Errorf("%w", err).WithRemedy("name a command of '%s' first", group.CommandPath())
}

// destructive are the commands and flags that are never suggested for a typing mistake. The user meant something
// else, and may paste the suggestion without reading it.
var destructive = []string{
	"revoke", "revoke-key", "remove-member", "rotate-admin", "restore", "found", "reinstall", "destroy", "down", "clean", "rollback", "reboot", "shutdown",
	"--yes", "--force", "--wipe", "--revoke-old",
}

func suggest(err error, typed string, names []string) error {
	names = slices.DeleteFunc(slices.Clone(names), func(name string) bool { return slices.Contains(destructive, name) })
	if nearest, found := problem.Nearest(typed, names); found {
		return problem.Errorf("%w", err).WithRemedy("did you mean %s?", nearest)
	}
	return err
}
