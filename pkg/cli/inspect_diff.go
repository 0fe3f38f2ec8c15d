package cli

import (
	"fmt"
	"regexp"
	"strings"
	"text/tabwriter"

	"github.com/spf13/cobra"

	"imgbuild/pkg/internal/image/diff"
)

// difference is what inspect --diff tells. It holds no secret.
type difference struct {
	From    string        `json:"from"`
	To      string        `json:"to"`
	Same    bool          `json:"same"`
	Changes []diff.Change `json:"changes"`
}

var (
	changeSigns = map[string]string{diff.Added: "+", diff.Removed: "-", diff.Changed: "~"}
	longDigest  = regexp.MustCompile(`\b([0-9a-f]{12})[0-9a-f]{52}\b`)
)

func printDifference(command *cobra.Command, from, to string, asJSON bool) error {
	changes, err := diff.Compare(from, to)
	if err != nil {
		return err
	}
	if asJSON {
		return printJSON(command, difference{From: from, To: to, Same: len(changes) == 0, Changes: changes})
	}
	table := tabwriter.NewWriter(command.OutOrStdout(), 0, 0, 2, ' ', 0)
	if len(changes) == 0 {
		fmt.Fprintf(table, "%s and %s hold the same system and config\n", from, to)
	}
	for i, change := range changes {
		if i == 0 || changes[i-1].Part != change.Part {
			fmt.Fprintln(table, change.Part)
		}
		cells := printable(change.Name, longDigest.ReplaceAllString(change.Values(), "$1"))
		fmt.Fprintln(table, " ", changeSigns[change.Kind], strings.TrimSuffix(strings.Join(cells, "\t"), "\t"))
	}
	return table.Flush()
}
