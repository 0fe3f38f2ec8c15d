package cli

import (
	"cmp"
	"fmt"
	"path"
	"slices"
	"strings"
	"time"

	"github.com/spf13/cobra"

	"imgbuild/internal/api/stickreport"
	"imgbuild/internal/text/terminal"
	"imgbuild/pkg/internal/stick"
)

type stickReadResult struct {
	Machines []stick.Visit `json:"machines"`
}

func newStickReadCommand() *cobra.Command {
	command := &cobra.Command{
		Use:     "read FOLDER|DEVICE|FILE.img",
		Short:   "Show what each machine has answered on a stick",
		Example: "  imgbuild stick read /media/stick",
		Args:    cobra.ExactArgs(1),
	}
	asJSON := command.Flags().Bool("json", false, "print the result as JSON")
	command.RunE = func(command *cobra.Command, args []string) error {
		visits, err := stick.Read(args[0])
		switch {
		case err != nil:
			return err
		case *asJSON:
			return printJSON(command, stickReadResult{visits})
		case len(visits) == 0:
			advice := "Leave it in a machine for a minute after it has booted."
			if edits, hasEdits := stick.EditsOn(args[0]); hasEdits {
				advice = terminal.Line(fmt.Sprintf("It carries %s for %s. Leave it in a control plane until the console has the verdict.", edits, edits.Cluster))
			}
			_, err = fmt.Fprintln(command.OutOrStdout(), "No machine has written to this stick.", advice)
			return err
		}
		rows := [][]string{{"NAME", "SERIAL OR MAC", "ADDRESS", "TIME (UTC)", "FOLDER", "STAGE", "VERDICT"}}
		for _, visit := range visits {
			row := []string{"-", "-", "-", "-", path.Base(visit.Folder), "-", visit.Damage}
			if visit.Damage == "" {
				row = []string{visit.Name, cmp.Or(append(append([]string{visit.Serial}, visit.MACs...), "-")...), cmp.Or(strings.Join(visit.Addresses, ","), "-"),
					visit.Time.UTC().Format("2006-01-02 15:04"), path.Base(visit.Folder), visit.Stage, cmp.Or(visit.Diagnosis.String(), visit.Message)}
			}
			for i := range row {
				row[i] = terminal.Line(row[i])
			}
			rows = append(rows, row)
		}
		if err := printTable(command.OutOrStdout(), rows); err != nil {
			return err
		}
		printEditsVerdicts(command, args[0], visits)
		fmt.Fprintf(command.ErrOrStderr(), "Logs are on the stick, in %s/FOLDER/%s.\n", stickreport.Dir, stickreport.LogsFile)
		return nil
	}
	return command
}

func printEditsVerdicts(command *cobra.Command, place string, visits []stick.Visit) {
	edits, hasEdits := stick.EditsOn(place)
	for _, visit := range visits {
		if visit.Edits != "" {
			fmt.Fprintln(command.OutOrStdout(), terminal.Line(visit.Name+": "+visit.Edits))
		}
	}
	isAnswered := func(visit stick.Visit) bool {
		return visit.Edits != "" && !visit.Time.Before(edits.Time.Truncate(time.Second))
	}
	if hasEdits && !slices.ContainsFunc(visits, isAnswered) {
		fmt.Fprintf(command.OutOrStdout(), "No control plane has answered %s. A worker does not take them.\n", edits)
	}
}
