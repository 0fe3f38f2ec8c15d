package cli

import (
	"slices"
	"strings"

	"github.com/spf13/cobra"

	"imgbuild/pkg/internal/build/media"
	"imgbuild/pkg/nodeconfig"
)

// addCompletion adds cobra's command, which takes its output stream from root, as a group.
func addCompletion(root *cobra.Command) {
	root.InitDefaultCompletionCmd()
	if completion, _, err := root.Find([]string{"completion"}); err == nil {
		completion.RunE = showHelp
	}
	completeRoles(root)
}

// completeRoles serves every --role at or below command.
func completeRoles(command *cobra.Command) {
	roles := []string{string(nodeconfig.Worker), string(nodeconfig.ControlPlane)}
	_ = command.RegisterFlagCompletionFunc("role", cobra.FixedCompletions(roles, cobra.ShellCompDirectiveNoFileComp)) // Most have no such flag.
	for _, child := range command.Commands() {
		completeRoles(child)
	}
}

// completeFormats completes the last of a list with commas.
func completeFormats(_ *cobra.Command, _ []string, typed string) (lists []string, _ cobra.ShellCompDirective) {
	earlier := typed[:strings.LastIndex(typed, ",")+1]
	for _, format := range media.Formats {
		if !slices.Contains(strings.Split(earlier, ","), format) {
			lists = append(lists, earlier+format)
		}
	}
	return lists, cobra.ShellCompDirectiveNoFileComp
}
