package cli

import (
	"cmp"
	"context"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/spf13/cobra"

	"imgbuild/internal/api/release"
	"imgbuild/internal/sys/blockdev"
	"imgbuild/internal/text/terminal"
	"imgbuild/pkg/internal/build"
	"imgbuild/pkg/internal/cache"
	"imgbuild/pkg/internal/cluster/clusterdir"
	"imgbuild/pkg/internal/image"
	"imgbuild/pkg/internal/progress"
	"imgbuild/pkg/internal/upgrade/publish"
)

func newReleaseCommand() *cobra.Command {
	return newGroup("release", "Sign builds, for nodes to upgrade to", newReleaseKeygenCommand(), newReleaseCreateCommand(), newReleaseListCommand(),
		newReleaseRotateKeyCommand())
}

func addRepoFlag(command *cobra.Command, repo *string, kind string) {
	command.Flags().StringVar(repo, "repo", "", "the release repository's `"+kind+"` (default: "+publish.DefaultDir+", in the cluster directory if one is named)")
	_ = command.MarkFlagDirname("repo")
}

func clusterDirOr(flag string) string { return cmp.Or(flag, os.Getenv("IMGBUILD_CLUSTER")) }

func parseRepo(flag, clusterDir string) (release.Source, error) {
	source, err := release.ParseSource(cmp.Or(flag, filepath.Join(clusterdir.ReleasesHome(clusterDir), publish.DefaultDir)))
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

// withTools gives work the build tools, which stay in the cache until it returns.
func withTools(lockFile string, display *progress.Display, work func(*cache.Cache, publish.Tools) error) error {
	store, err := cache.Open()
	if err != nil {
		return err
	}
	defer store.Close()
	return work(store, func(ctx context.Context) (string, error) { return build.Tools(ctx, store, lockFile, display) })
}

type listedRelease struct {
	release.Release
	Key string `json:"key"`
}

type releaseListResult struct {
	Releases []listedRelease `json:"releases"`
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
		index, _, err := publish.IndexAsOf(command.Context(), source, 0)
		if err != nil {
			return err
		}
		var all []release.Release
		var keyed []listedRelease
		for _, signed := range index.Releases {
			if err := signed.Verify(signed.Key); err != nil {
				return err
			}
			all, keyed = append(all, signed.Release), append(keyed, listedRelease{signed.Release, release.KeyID(signed.Key)})
		}
		if asJSON {
			return printJSON(command, releaseListResult{keyed})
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
		rows = append(rows, printable(fmt.Sprint(r.Sequence), image.BaseName(r.Role, r.Arch), r.Name, r.Label, r.Kubernetes, r.Commit[:12],
			r.Published.Format(time.DateOnly), blockdev.Size(r.Whole.Download), strings.Join(deltas, ", ")))
	}
	return printTable(command.OutOrStdout(), rows)
}

// printable keeps text from a server or a node from steering the terminal.
func printable(cells ...string) []string {
	for i, cell := range cells {
		cells[i] = terminal.Line(cell)
	}
	return cells
}
