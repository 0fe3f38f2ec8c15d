package cli

import "github.com/spf13/cobra"

func validateCommands() []*cobra.Command { return nil }
