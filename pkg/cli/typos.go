package cli

import (
	"errors"
	"fmt"

	"github.com/spf13/cobra"
	"github.com/spf13/pflag"

	"imgbuild/internal/problem"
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
	var unknown *pflag.NotExistError
	if !errors.As(err, &unknown) || unknown.GetSpecifiedShortnames() != "" {
		return err
	}
	var names []string
	command.Flags().VisitAll(func(flag *pflag.Flag) { names = append(names, "--"+flag.Name) })
	return suggest(err, "--"+unknown.GetSpecifiedName(), names)
}

func suggest(err error, typed string, names []string) error {
	if nearest, found := problem.Nearest(typed, names); found {
		return fmt.Errorf("%w: did you mean %s?", err, nearest)
	}
	return err
}
