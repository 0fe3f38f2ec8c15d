package cli

import (
	"cmp"
	"fmt"
	"io"
	"os"
	"path/filepath"
	"slices"

	"github.com/spf13/cobra"
	"github.com/spf13/pflag"

	"imgbuild/internal/api/release"
	"imgbuild/internal/sys/atomicfile"
	"imgbuild/pkg/internal/cache"
	"imgbuild/pkg/internal/image/flash"
	"imgbuild/pkg/internal/output"
	"imgbuild/pkg/internal/progress"
	"imgbuild/pkg/internal/stick"
	"imgbuild/pkg/internal/upgrade/publish"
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
	kind, err := stickKindOf(path)
	if err == nil && kind == stickImage {
		err = prepareOutput(command, path, output.Content{Kind: output.ReleaseStick})
	}
	if err != nil {
		return err
	}
	cargo, err := publish.Pack(command.Context(), source, o.release.sequence, role, o.release.whole)
	if err != nil {
		return err
	}
	display := progress.New(command.ErrOrStderr())
	if kind == stickFolder {
		err = display.Step("Copying the release", func() error { return cargo.WriteFolder(command.Context(), path) })
	} else {
		err = withTools("", display, func(store *cache.Cache, tools publish.Tools) error {
			return o.writeReleaseImage(command, cargo, store, tools, path, kind)
		})
	}
	if err != nil {
		return err
	}
	if o.asJSON {
		return printJSON(command, releaseStickResult{path, cargo.Releases})
	}
	index, err := source.Index(command.Context())
	fmt.Fprintf(command.ErrOrStderr(), "A node that %s is plugged into checks it, drains itself and reboots. Control planes go first, one at a time.\n", path)
	return cmp.Or(err, printReleases(command, cargo.Releases, index))
}

func (o *stickOptions) writeReleaseImage(command *cobra.Command, cargo publish.Cargo, store *cache.Cache, tools publish.Tools, path string, kind stickKind) error {
	ctx, display := command.Context(), progress.New(command.ErrOrStderr())
	toolsDir, err := tools(ctx)
	if err != nil {
		return err
	}
	scratch, remove, err := store.Scratch()
	if err != nil {
		return err
	}
	defer remove()
	var made string
	err = display.Step("Making the stick's image", func() (err error) {
		tree := filepath.Join(scratch, "tree")
		if err = cargo.WriteFolder(ctx, tree); err == nil {
			made, err = stick.ImageOfTree(ctx, toolsDir, tree, cargo.Size, scratch)
		}
		return err
	})
	if err != nil {
		return err
	}
	file, err := os.Open(made)
	if err != nil {
		return err
	}
	defer file.Close()
	if kind == stickDevice {
		image, targets, discard, err := openDevice(command, path, file, o.consent)
		if err != nil {
			return err
		}
		defer discard()
		return flash.Run(ctx, image, targets, []flash.Patch{{}}, true, display)[0]
	}
	out, err := atomicfile.Create(atomicfile.Follow(path), 0o644)
	if err != nil {
		return err
	}
	defer out.Discard()
	if _, err := io.Copy(out.File, file); err != nil {
		return err
	}
	return out.Commit()
}
