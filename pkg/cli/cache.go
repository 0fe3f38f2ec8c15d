package cli

import (
	"fmt"
	"text/tabwriter"
	"time"

	"github.com/dustin/go-humanize"
	"github.com/spf13/cobra"

	"imgbuild/pkg/internal/build"
	"imgbuild/pkg/internal/cache"
	"imgbuild/pkg/internal/input/field"
	"imgbuild/pkg/internal/output"
	"imgbuild/pkg/internal/progress"
)

// cacheReport is what the cache holds, or what was removed from it.
type cacheReport struct {
	Path  string        `json:"path"`
	Kinds []cache.Usage `json:"kinds"`
	Bytes int64         `json:"bytes"`
}

func newCacheCommand() *cobra.Command {
	var asJSON bool
	var olderThan string
	report := func(totalLabel string, work func(*cobra.Command) ([]cache.Usage, error)) func(*cobra.Command, []string) error {
		return func(command *cobra.Command, _ []string) error {
			kinds, err := work(command)
			if err != nil {
				return err
			}
			return printCacheReport(command, kinds, totalLabel, asJSON)
		}
	}
	prune := &cobra.Command{
		Use:   "prune",
		Short: "Remove what no build has used lately",
		Args:  cobra.NoArgs,
		RunE: report("removed", func(command *cobra.Command) ([]cache.Usage, error) {
			age, err := field.Duration(olderThan)
			if err != nil || age < 0 {
				return nil, usageErrorf("--older-than %q is not an age: write it like 30d, 12h or 90m", olderThan)
			}
			return cache.Prune(command.Context(), time.Now().Add(-age))
		}),
	}
	prune.Flags().StringVar(&olderThan, "older-than", "30d", "remove what was last used longer ago than `AGE`, such as 30d or 12h")
	clean := &cobra.Command{
		Use:   "clean",
		Short: "Remove everything",
		Args:  cobra.NoArgs,
		RunE:  report("removed", func(command *cobra.Command) ([]cache.Usage, error) { return cache.Clean(command.Context()) }),
	}
	command := &cobra.Command{
		Use:   "cache",
		Short: "Show where the cache is and what it holds, or clean, export or import it",
		Args:  cobra.NoArgs,
		RunE:  report("total", func(*cobra.Command) ([]cache.Usage, error) { return cache.Measure() }),
	}
	command.PersistentFlags().BoolVar(&asJSON, "json", false, "print JSON")
	command.AddCommand(prune, clean, newCacheExportCommand(&asJSON), newCacheImportCommand(&asJSON))
	return command
}

func printCacheReport(command *cobra.Command, kinds []cache.Usage, totalLabel string, asJSON bool) error {
	path, err := cache.Path()
	if err != nil {
		return err
	}
	report := cacheReport{Path: path, Kinds: kinds}
	items := 0
	for _, kind := range kinds {
		report.Bytes += kind.Bytes
		items += kind.Items
	}
	if asJSON {
		return printJSON(command, report)
	}
	table := tabwriter.NewWriter(command.OutOrStdout(), 0, 0, 2, ' ', 0)
	fmt.Fprintf(table, "%s\n\nKIND\tITEMS\tSIZE\n", path)
	for _, kind := range append(kinds, cache.Usage{Kind: totalLabel, Items: items, Bytes: report.Bytes}) {
		fmt.Fprintf(table, "%s\t%d\t%s\n", kind.Kind, kind.Items, humanize.Bytes(uint64(kind.Bytes)))
	}
	return table.Flush()
}

func newCacheExportCommand(asJSON *bool) *cobra.Command {
	command := &cobra.Command{
		Use:   "export FILE",
		Short: "Pack the downloads that a lock names, for a builder without a network",
		Long:  "Pack the downloads that a lock names, for a builder without a network. Take the lock there too.\nWithout a lock, it packs every download.",
		Example: `  imgbuild lock --blueprint shop.toml
  imgbuild cache export downloads.tar.zst`,
	}
	lockFile := command.Flags().String("lock", "", "the lock `FILE` (default imgbuild.lock)")
	addForceFlag(command)
	return onCacheFile(command, "exported", asJSON, func(store *cache.Cache, file string, display *progress.Display) (usage cache.Usage, err error) {
		if err := prepareOutput(command, file, output.Content{Kind: output.CacheExport}); err != nil {
			return usage, err
		}
		digests, err := build.Downloads(command.Context(), store, *lockFile, display)
		if err != nil {
			return usage, err
		}
		err = display.Step("Writing "+file, func() (err error) {
			usage, err = store.Export(command.Context(), digests, file)
			return err
		})
		return usage, err
	})
}

func newCacheImportCommand(asJSON *bool) *cobra.Command {
	command := &cobra.Command{Use: "import FILE", Short: "Verify the downloads in an export, and add them"}
	return onCacheFile(command, "imported", asJSON, func(store *cache.Cache, file string, display *progress.Display) (usage cache.Usage, err error) {
		err = display.Step("Reading "+file, func() (err error) {
			usage, err = store.Import(command.Context(), file)
			return err
		})
		return usage, err
	})
}

func onCacheFile(command *cobra.Command, totalLabel string, asJSON *bool, work func(*cache.Cache, string, *progress.Display) (cache.Usage, error)) *cobra.Command {
	command.Args = cobra.ExactArgs(1)
	command.RunE = func(command *cobra.Command, args []string) error {
		if args[0] == "" || args[0] == "-" {
			return usageErrorf("name a file, such as downloads.tar.zst")
		}
		store, err := cache.Open()
		if err != nil {
			return err
		}
		defer store.Close()
		usage, err := work(store, args[0], progress.New(command.ErrOrStderr()))
		if err != nil {
			return err
		}
		return printCacheReport(command, []cache.Usage{usage}, totalLabel, *asJSON)
	}
	return command
}
