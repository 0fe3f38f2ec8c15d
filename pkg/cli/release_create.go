package cli

import (
	"cmp"
	"crypto/ed25519"
	"fmt"
	"slices"

	"github.com/spf13/cobra"

	"imgbuild/internal/api/release"
	"imgbuild/internal/text/problem"
	"imgbuild/pkg/internal/cache"
	"imgbuild/pkg/internal/cluster/clusterdir"
	"imgbuild/pkg/internal/image"
	"imgbuild/pkg/internal/progress"
	"imgbuild/pkg/internal/upgrade/publish"
)

type releaseCreateResult struct {
	Repository string         `json:"repository"`
	Releases   []publish.Made `json:"releases"`
}

func newReleaseCreateCommand() *cobra.Command {
	var request publish.Request
	var dir, keyFile, lockFile string
	var asJSON bool
	command := &cobra.Command{
		Use:   "create BUILD...",
		Short: "Sign builds as the next release, with deltas from the earlier ones",
		Long: "Sign builds as the next release, with deltas from the earlier ones. A BUILD is what 'imgbuild build --format=ostree' wrote.\n" +
			"Release the build that your machines were flashed from first, so that they get a delta too.",
		Example: "  imgbuild release create out/controlplane.ostree out/worker.ostree --cluster shop",
		Args:    cobra.ArbitraryArgs,
	}
	addClusterDirFlag(command, &dir)
	addRepoFlag(command, &request.Repo, "DIR")
	flags := command.Flags()
	flags.StringVar(&keyFile, "key", "", "the signing key's `FILE` (default: the cluster's)")
	flags.IntVar(&request.Deltas, "deltas", 3, "how many earlier releases get a delta")
	flags.StringArrayVar(&request.Replaces, "replaces", nil, "nodes of the blueprint with that `NAME` take this release too (repeatable)")
	flags.StringVar(&lockFile, "lock", "", "take the build tools from this lock `FILE` (default imgbuild.lock, if it is there)")
	flags.BoolVar(&asJSON, "json", false, "print the result as JSON")
	command.RunE = func(command *cobra.Command, args []string) error {
		dir = clusterDirOr(dir)
		source, err := parseRepo(request.Repo, dir)
		switch {
		case err != nil:
			return err
		case len(args) == 0:
			return usageErrorf("name one or more builds, such as out/worker.ostree from 'imgbuild build --format=ostree'")
		case source.IsURL() || request.Deltas < 0:
			return usageErrorf("--repo must be a folder here, which you then copy to the server, and --deltas at least 0")
		}
		request.Repo, request.Builds = string(source), args
		display := progress.New(command.ErrOrStderr())
		if request.Key, err = signingKey(keyFile, dir, display); err != nil {
			return err
		}
		return withTools(lockFile, display, func(_ *cache.Cache, tools publish.Tools) error {
			request.Tools = tools
			made, err := publish.Create(command.Context(), request, display)
			if err != nil {
				return err
			}
			if asJSON {
				return printJSON(command, releaseCreateResult{request.Repo, made})
			}
			var shown []release.Release
			for _, one := range made {
				shown = append(shown, one.Release)
				if one.Unchanged {
					display.Notice(fmt.Sprintf("the %s build is %s already, so it makes no new one", image.BaseName(one.Role, one.Arch), one.Release))
				}
			}
			index, err := source.Index(command.Context())
			return cmp.Or(err, printReleases(command, shown, index))
		})
	}
	return command
}

func signingKey(path, clusterDir string, display *progress.Display) (ed25519.PrivateKey, error) {
	if clusterDir == "" {
		if path == "" {
			return nil, usageErrorf("no key is named: give --cluster DIR, or --key FILE from 'imgbuild release keygen'")
		}
		return publish.ReadKey(path)
	}
	opened, err := clusterdir.Open(clusterDir)
	if err == nil && path == "" {
		path, err = opened.ReleaseKeyPath()
	}
	if err != nil {
		return nil, err
	}
	key, err := publish.ReadKey(path)
	if err != nil {
		return nil, err
	}
	if rotated, err := opened.RotatedReleaseKeys(); err == nil && rotated.Revokes(key.Public().(ed25519.PublicKey)) {
		return nil, problem.Problem{File: path, Cause: "this key is revoked", Remedy: "get secrets/release.key from whoever ran 'imgbuild release rotate-key'"}
	}
	trusted, err := opened.ReleaseKeys()
	if err == nil && !slices.ContainsFunc(trusted, func(public ed25519.PublicKey) bool { return public.Equal(key.Public()) }) {
		display.Notice("this key is not among the cluster's, so only nodes that were given it with --release-key take the release")
	}
	return key, err
}
