package cli

import (
	"errors"
	"strings"

	"github.com/spf13/cobra"
	"github.com/spf13/pflag"

	"imgbuild/internal/text/problem"
)

// refuseRepeatedFlags makes a second value an error for each flag that takes one. pflag would take the last in silence.
func refuseRepeatedFlags(command *cobra.Command) {
	guard := func(flag *pflag.Flag) {
		kind := flag.Value.Type()
		isList := strings.HasSuffix(kind, "Slice") || strings.HasSuffix(kind, "Array")
		if !isList && kind != "bool" {
			flag.Value = &singleValue{Value: flag.Value}
		}
	}
	command.Flags().VisitAll(guard)
	command.PersistentFlags().VisitAll(guard)
	for _, child := range command.Commands() {
		refuseRepeatedFlags(child)
	}
}

var errRepeatedFlag = errors.New("the flag has a value already")

// singleValue is the value of a flag that may be set once.
type singleValue struct {
	pflag.Value
	first *string
}

func (v *singleValue) Set(text string) error {
	if v.first != nil && *v.first != text {
		return errRepeatedFlag
	}
	v.first = &text
	return v.Value.Set(text)
}

// repeatedFlag names the flag and not its values, as one of those may be a secret URL.
func repeatedFlag(flag *pflag.Flag) error {
	return problem.Errorf("--%s is given more than once, and takes one value", flag.Name).WithRemedy("leave out all but one")
}
