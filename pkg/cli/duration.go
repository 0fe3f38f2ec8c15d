package cli

import (
	"errors"
	"strconv"
	"strings"
	"time"

	"github.com/spf13/pflag"
)

// parseDuration is time.ParseDuration with days, as in 7d or 1d12h.
func parseDuration(text string) (time.Duration, error) {
	malformed := errors.New("write it like 7d, 12h or 90m")
	number, rest, hasDays := strings.Cut(text, "d")
	if hasDays {
		days, err := strconv.ParseUint(number, 10, 16)
		if err != nil {
			return 0, malformed
		}
		text = strconv.FormatUint(24*days, 10) + "h" + rest
	}
	duration, err := time.ParseDuration(text)
	if err != nil {
		return 0, malformed
	}
	return duration, nil
}

// daysValue is a duration flag that also takes days.
type daysValue time.Duration

func (d *daysValue) Type() string   { return "duration" }
func (d *daysValue) String() string { return time.Duration(*d).String() }

func (d *daysValue) Set(text string) error {
	duration, err := parseDuration(text)
	*d = daysValue(duration)
	return err
}

// addTTLFlag adds the lifetime of the token that is in holder.
func addTTLFlag(flags *pflag.FlagSet, ttl *time.Duration, holder string) {
	*ttl = 24 * time.Hour
	flags.Var((*daysValue)(ttl), "ttl", "how long the "+holder+" admits nodes, such as 30m, 12h or 7d; 0 is for ever")
}
