package cli

import (
	"github.com/spf13/cobra"

	"imgbuild/internal/osimage/cpuarch"
)

// archFlag stores an architecture by its usual name.
type archFlag struct{ name *string }

func (f archFlag) String() string { return *f.name }
func (archFlag) Type() string     { return "string" }

func (f archFlag) Set(text string) (err error) {
	*f.name, err = cpuarch.Parse(text)
	return err
}

func addArchFlag(command *cobra.Command, arch *string) {
	command.Flags().Var(archFlag{arch}, "arch", "the nodes' `ARCH`: amd64 or arm64 (default: the blueprint's, or else this machine's)")
	_ = command.RegisterFlagCompletionFunc("arch", cobra.FixedCompletions(cpuarch.Names, cobra.ShellCompDirectiveNoFileComp))
}
