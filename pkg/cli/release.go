package cli

import (
	"cmp"
	"context"
	"crypto/ed25519"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/spf13/cobra"

	"imgbuild/internal/blockdev"
	"imgbuild/internal/release"
	"imgbuild/pkg/internal/build"
	"imgbuild/pkg/internal/cache"
	"imgbuild/pkg/internal/cluster"
	"imgbuild/pkg/internal/fleet"
	"imgbuild/pkg/internal/progress"
	"imgbuild/pkg/internal/releases"
)

func newReleaseCommand() *cobra.Command {
	return newGroup("release", "Sign builds, for nodes to upgrade to", newReleaseKeygenCommand(), newReleaseCreateCommand(), newReleaseListCommand())
}

func addRepoFlag(command *cobra.Command, repo *string, kind string) {
	command.Flags().StringVar(repo, "repo", "", "the release repository's `"+kind+"` (default: "+releases.DefaultDir+", in the cluster directory if one is named)")
	_ = command.MarkFlagDirname("repo")
}

func clusterDirOr(flag string) string { return cmp.Or(flag, os.Getenv("IMGBUILD_CLUSTER")) }

func parseRepo(flag, clusterDir string) (release.Source, error) {
	source, err := release.ParseSource(cmp.Or(flag, filepath.Join(clusterDir, releases.DefaultDir)))
	if err != nil {
		return "", usageErrorf("--repo: %w", err)
	}
	return source, nil
}

// releaseNumber is a flag's value, which is 0 for the newest release.
type releaseNumber struct{ sequence *int }

func (n releaseNumber) Set(text string) (err error) {
	if strings.EqualFold(text, "latest") {
		*n.sequence = 0
	} else if *n.sequence, err = strconv.Atoi(text); err != nil || *n.sequence < 1 {
		return fmt.Errorf("give a number from 'imgbuild release list', or latest")
	}
	return nil
}

func (releaseNumber) String() string { return "" }
func (releaseNumber) Type() string   { return "string" }

func newReleaseKeygenCommand() *cobra.Command {
	var dir, output string
	var asJSON bool
	command := &cobra.Command{
		Use:   "keygen --cluster DIR | -o FILE",
		Short: "Make a key that signs releases",
		Long: "Make a key that signs releases. 'imgbuild cluster init' makes one too.\n" +
			"A node takes releases only from the keys that its image was given, with --cluster or --release-key.",
		Args: cobra.NoArgs,
	}
	addClusterDirFlag(command, &dir)
	command.Flags().StringVarP(&output, "output", "o", "", "write the key to `FILE`, and its public half to FILE.pub")
	command.Flags().BoolVar(&asJSON, "json", false, "print the result as JSON")
	command.RunE = func(command *cobra.Command, _ []string) (err error) {
		if dir != "" && output != "" {
			return usageErrorf("the key goes to one place: give --cluster DIR or -o FILE, not both")
		}
		var public ed25519.PublicKey
		path, flag := output, "--release-key "+shellWord(output+releases.PublicSuffix)
		if dir = clusterDirOr(dir); output != "" {
			public, err = releases.NewKey(output)
		} else if dir == "" {
			return usageErrorf("say where the key goes: give --cluster DIR or -o FILE")
		} else if opened, openErr := cluster.Open(dir); openErr != nil {
			return openErr
		} else {
			public, path, err = opened.NewReleaseKey()
			flag = "--cluster " + shellWord(dir)
		}
		if err != nil {
			return err
		}
		if asJSON {
			return printJSON(command, struct {
				ID   string `json:"id"`
				File string `json:"file"`
			}{release.KeyID(public), path})
		}
		fmt.Fprintf(command.ErrOrStderr(), "Back it up, and keep it secret: whoever has it can replace the OS of your nodes.\nImages that are built with %s trust it. Nodes that are running already do not.\n", flag)
		_, err = fmt.Fprintf(command.OutOrStdout(), "Made the release key %s in %s\n", release.KeyID(public), path)
		return err
	}
	return command
}

// withTools gives work the build tools, which stay in the cache until it returns.
func withTools(lockFile string, display *progress.Display, work func(*cache.Cache, releases.Tools) error) error {
	store, err := cache.Open()
	if err != nil {
		return err
	}
	defer store.Close()
	return work(store, func(ctx context.Context) (string, error) { return build.Tools(ctx, store, lockFile, display) })
}

func newReleaseCreateCommand() *cobra.Command {
	var request releases.Request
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
		return withTools(lockFile, display, func(_ *cache.Cache, tools releases.Tools) error {
			request.Tools = tools
			made, err := releases.Create(command.Context(), request, display)
			if err != nil {
				return err
			}
			if asJSON {
				return printJSON(command, struct {
					Repository string          `json:"repository"`
					Releases   []releases.Made `json:"releases"`
				}{request.Repo, made})
			}
			var shown []release.Release
			for _, one := range made {
				if shown = append(shown, one.Release); one.Unchanged {
					display.Notice(fmt.Sprintf("the %s build is %s already, so it makes no new one", one.Role, one.Release))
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
		return releases.ReadKey(path)
	}
	opened, err := cluster.Open(clusterDir)
	if err == nil && path == "" {
		path, err = opened.ReleaseKeyPath()
	}
	if err != nil {
		return nil, err
	}
	key, err := releases.ReadKey(path)
	if err != nil {
		return nil, err
	}
	trusted, err := opened.ReleaseKeys()
	if err == nil && !slices.ContainsFunc(trusted, func(public ed25519.PublicKey) bool { return public.Equal(key.Public()) }) {
		display.Notice("this key is not among the cluster's, so only nodes that were given it with --release-key take the release")
	}
	return key, err
}

func newReleaseListCommand() *cobra.Command {
	var dir, repo string
	var asJSON bool
	command := &cobra.Command{Use: "list", Short: "List a repository's releases, and the size of their deltas", Args: cobra.NoArgs}
	addClusterDirFlag(command, &dir)
	addRepoFlag(command, &repo, "DIR|URL")
	command.Flags().BoolVar(&asJSON, "json", false, "print the result as JSON")
	command.RunE = func(command *cobra.Command, _ []string) error {
		source, err := parseRepo(repo, clusterDirOr(dir))
		if err != nil {
			return err
		}
		index, _, err := releases.IndexAsOf(command.Context(), source, 0)
		if err != nil {
			return err
		}
		type listed struct {
			release.Release
			Key string `json:"key"`
		}
		var all []release.Release
		var keyed []listed
		for _, signed := range index.Releases {
			if err := signed.Verify(signed.Key); err != nil {
				return err
			}
			all, keyed = append(all, signed.Release), append(keyed, listed{signed.Release, release.KeyID(signed.Key)})
		}
		if asJSON {
			return printJSON(command, struct {
				Releases []listed `json:"releases"`
			}{keyed})
		}
		return printReleases(command, all, index)
	}
	return command
}

func printReleases(command *cobra.Command, shown []release.Release, index release.Index) error {
	rows := [][]string{{"RELEASE", "ROLE", "BLUEPRINT", "VERSION", "KUBERNETES", "COMMIT", "MADE", "WHOLE", "DELTAS"}}
	for _, r := range shown {
		var deltas []string
		earlier := release.Index{Releases: slices.DeleteFunc(slices.Clone(index.Releases), func(s release.Signed) bool { return s.Sequence >= r.Sequence })}
		for _, delta := range r.Deltas {
			from, _ := earlier.WithCommit(delta.From)
			deltas = append(deltas, fmt.Sprintf("%s from %d", blockdev.Size(delta.Download), from.Sequence))
		}
		rows = append(rows, printable(fmt.Sprint(r.Sequence), string(r.Role), r.Name, r.Label, r.Kubernetes, r.Commit[:12],
			r.Published.Format(time.DateOnly), blockdev.Size(r.Whole.Download), strings.Join(deltas, ", ")))
	}
	return printTable(command.OutOrStdout(), rows)
}

// printable keeps text from a server or a node from steering the terminal.
func printable(cells ...string) []string {
	for i, cell := range cells {
		cells[i] = fleet.Plain(cell)
	}
	return cells
}
