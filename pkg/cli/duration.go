package cli

import (
	"time"

	"github.com/spf13/pflag"

	"imgbuild/pkg/internal/input/field"
)

// daysValue is a duration flag that also takes days.
type daysValue time.Duration

func (d *daysValue) Type() string   { return "duration" }
func (d *daysValue) String() string { return time.Duration(*d).String() }

func (d *daysValue) Set(text string) error {
	duration, err := field.Duration(text)
	*d = daysValue(duration)
	return err
}

// addTTLFlag adds the lifetime of the token that is in holder.
func addTTLFlag(flags *pflag.FlagSet, ttl *time.Duration, holder string) {
	*ttl = 24 * time.Hour
	flags.Var((*daysValue)(ttl), "ttl", "how long the "+holder+" admits nodes, such as 30m, 12h or 7d; 0 is for ever")
}
