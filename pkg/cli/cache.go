package cli

import (
	"fmt"
	"text/tabwriter"
	"time"

	"github.com/dustin/go-humanize"
	"github.com/spf13/cobra"

	"imgbuild/pkg/internal/cache"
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
			age, err := parseDuration(olderThan)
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
