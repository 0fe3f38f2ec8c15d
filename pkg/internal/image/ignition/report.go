package ignition

import (
	"cmp"
	"slices"
	"strings"

	"github.com/coreos/butane/config/common"
	ignerrors "github.com/coreos/ignition/v2/config/shared/errors"
	"github.com/coreos/vcontext/report"
)

// remedies complete the libraries' most common messages.
var remedies = map[string]string{
	ignerrors.ErrDuplicate.Error():               "keep one entry for each path, name or value",
	ignerrors.ErrNoPath.Error():                  "add an absolute path",
	ignerrors.ErrPathRelative.Error():            "give a path that starts with '/'",
	ignerrors.ErrDirtyPath.Error():               "leave out '..', '//' and a '/' at the end",
	ignerrors.ErrFileIllegalMode.Error():         "use a mode from 0 to 0777, which is 511 in decimal",
	ignerrors.ErrBothIDAndNameSet.Error():        "remove one",
	ignerrors.ErrOverwriteAndNilSource.Error():   "give the file contents, or remove overwrite",
	ignerrors.ErrFilesystemInvalidFormat.Error(): "use ext4, xfs, vfat or swap",
	ignerrors.ErrInvalidSystemdExt.Error():       "end the name in .service, .timer, .mount or another type of unit",
	ignerrors.ErrInvalidSystemdDropinExt.Error(): "end the name in .conf",
	ignerrors.ErrInvalidScheme.Error():           "use a URL that starts with https:, http:, tftp: or data:",
	ignerrors.ErrHashMalformed.Error():           "write sha256- or sha512- and the hex digest",
	common.ErrTooManyResourceSources.Error():     "remove the others",
}

// ignoredWarnings are wrong for this disk layout, or are errors of checkSupport.
var ignoredWarnings = []string{common.ErrWrongPartitionNumber.Error(), common.ErrDecimalMode.Error(), ignerrors.ErrModeSpecialBits.Error()}

// addReport takes over a library's findings. newer says how to get the newest schema.
func (c *Config) addReport(r report.Report, err error, newer string) {
	reported := map[string]bool{}
	for _, p := range c.problems {
		reported[p.Field] = true
	}
	for _, entry := range r.Entries {
		at := location(entry.Context.Path)
		switch {
		case slices.Contains(ignoredWarnings, entry.Message):
		case reported[c.problemAt(at, "", "").Field]:
			// The value was taken out of the tree, and the library misses it.
		case strings.HasPrefix(entry.Message, "unused key "):
			c.fail(at, strings.TrimSpace(c.variant+" "+c.version)+" does not have this key", newer)
		case entry.Kind.IsFatal():
			c.fail(at, entry.Message, cmp.Or(remedies[entry.Message], "correct or remove the value"))
		default:
			c.note(at, entry.Message, "")
		}
	}
	if len(c.problems) == 0 {
		c.report(nil, err)
	}
}
