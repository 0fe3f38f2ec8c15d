package cli

import (
	"cmp"
	"fmt"
	"slices"

	"github.com/spf13/cobra"
	"github.com/spf13/pflag"

	"imgbuild/internal/api/release"
	"imgbuild/pkg/nodeconfig"
)

// releaseStick holds the flags of a stick that carries a release, and no token.
type releaseStick struct {
	sequence   int
	repo, role string
	whole      bool
}

var releaseStickFlags = []string{"release", "repo", "role", "whole"}

func (r *releaseStick) add(command *cobra.Command) {
	flags := command.Flags()
	flags.Var(releaseNumber{&r.sequence}, "release", "write the release with that `NUMBER`, or latest, in place of a token")
	addRepoFlag(command, &r.repo, "DIR|URL")
	flags.StringVar(&r.role, "role", "", "carry the release of one `ROLE` alone")
	flags.BoolVar(&r.whole, "whole", false, "carry all of the release's files too, for nodes that no delta fits")
}

// checkStickFlags refuses those that would have no effect on the kind of stick.
func checkStickFlags(command *cobra.Command) (err error) {
	withRelease := command.Flags().Changed("release")
	command.Flags().Visit(func(flag *pflag.Flag) {
		switch ours := slices.Contains(releaseStickFlags, flag.Name); {
		case slices.Contains([]string{"cluster", "yes", "force", "json"}, flag.Name):
		case ours && !withRelease:
			err = usageErrorf("--%s goes with --release", flag.Name)
		case !ours && withRelease:
			err = usageErrorf("--%s is for a join stick, and --release writes no token: for both, write to the mounted stick twice", flag.Name)
		}
	})
	return err
}

type releaseStickResult struct {
	File     string            `json:"file"`
	Releases []release.Release `json:"releases"`
}

func (o *stickOptions) writeRelease(command *cobra.Command, path string) (err error) {
	var role nodeconfig.Role
	if o.release.role != "" {
		if role, err = parseRole(o.release.role); err != nil {
			return err
		}
	}
	source, err := parseRepo(o.release.repo, clusterDirOr(o.api.dir))
	if err != nil {
		return err
	}
	releases, err := o.stick(command, path).WriteRelease(command.Context(), source, o.release.sequence, role, o.release.whole)
	if err != nil {
		return err
	}
	if o.asJSON {
		return printJSON(command, releaseStickResult{path, releases})
	}
	index, err := source.Index(command.Context())
	fmt.Fprintf(command.ErrOrStderr(), "A node that %s is plugged into checks it, drains itself and reboots. Control planes go first, one at a time.\n", path)
	return cmp.Or(err, printReleases(command, releases, index))
}
