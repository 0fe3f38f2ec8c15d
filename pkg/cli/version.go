package cli

import (
	"fmt"
	"runtime"

	"github.com/spf13/cobra"

	"imgbuild/internal/stack"
)

// version is set by the Makefile.
var version = "devel"

type versionResult struct {
	Version string `json:"version"`
	Go      string `json:"go"`
	// Stack is what comes with imgbuild, and Kubernetes are all the minor versions that it takes.
	Stack      []stackPart  `json:"stack"`
	Kubernetes []stack.Line `json:"kubernetes"`
}

type stackPart struct {
	Name    string `json:"name"`
	Version string `json:"version"`
}

func newVersionCommand() *cobra.Command {
	var asJSON bool
	command := &cobra.Command{
		Use:   "version",
		Short: "Print imgbuild's version, and those of Kubernetes and the other programs that come with it",
		Args:  cobra.NoArgs,
		RunE: func(command *cobra.Command, _ []string) error {
			result := versionResult{Version: version, Go: runtime.Version(), Kubernetes: stack.Lines, Stack: []stackPart{
				{"kubernetes", stack.Default().Kubernetes}, {"etcd", stack.Default().Etcd}, {"containerd", stack.Containerd},
				{"runc", stack.Runc}, {"cni-plugins", stack.CNIPlugins}, {"crictl", stack.CRITools},
				{"metrics-server", stack.MetricsServer},
			}}
			if asJSON {
				return printJSON(command, result)
			}
			return printVersion(command, result)
		},
	}
	command.Flags().BoolVar(&asJSON, "json", false, "print the version as JSON")
	return command
}

// printVersion starts with the line that scripts read.
func printVersion(command *cobra.Command, result versionResult) error {
	fmt.Fprintln(command.OutOrStdout(), "imgbuild", result.Version)
	parts, lines := [][]string{{"PROGRAM", "VERSION"}}, [][]string{{"KUBERNETES", "ETCD", "UPSTREAM-ENDS"}}
	for _, part := range result.Stack {
		parts = append(parts, []string{part.Name, part.Version})
	}
	for _, line := range result.Kubernetes {
		lines = append(lines, []string{line.Minor().String(), line.Etcd, line.Ends})
	}
	for _, rows := range [][][]string{parts, lines} {
		fmt.Fprintln(command.OutOrStdout())
		if err := printTable(command.OutOrStdout(), rows); err != nil {
			return err
		}
	}
	return nil
}
