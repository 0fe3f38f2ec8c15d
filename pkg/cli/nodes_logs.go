package cli

import (
	"cmp"
	"errors"
	"io"
	"regexp"

	"github.com/spf13/cobra"

	"imgbuild/internal/api/clusterstate"
	"imgbuild/pkg/internal/cluster/journal"
)

const maxLogLines = 100_000

// unitName also takes the patterns that journalctl does.
var unitName = regexp.MustCompile(`^[\w:.@*?\\-]{1,255}$`)

func oneNodeName(_ *cobra.Command, args []string) error {
	if len(args) != 1 {
		return errors.New("name one node, as 'imgbuild nodes list' shows it")
	}
	return nil
}

func newNodesLogsCommand() *cobra.Command {
	var flags apiFlags
	var request clusterstate.LogsRequest
	command := &cobra.Command{
		Use:     "logs NAME",
		Short:   "Show a node's journal, through the API",
		Long:    "Show a node's journal, through the API. It needs the role admin, and no SSH.",
		Example: "  imgbuild nodes logs --cluster shop till-3 --unit kubelet --follow",
		Args:    oneNodeName,
		RunE: func(command *cobra.Command, args []string) error {
			name, err := nodeName(args[0])
			if err := cmp.Or(err, checkLogsRequest(request)); err != nil {
				return err
			}
			api, _, err := flags.connectAPI()
			if err != nil {
				return err
			}
			var start firstWrite
			err = journal.Copy(command.Context(), api.Kube(), name, request, io.MultiWriter(command.OutOrStdout(), &start))
			if len(request.Units) > 0 && request.Lines > 0 && start == "-- No entries --\n" {
				printNotes(command, []string{"No unit of that name has written a line. Check its spelling, or leave out --unit."})
			}
			if request.Follow && command.Context().Err() != nil {
				return nil //nolint:nilerr // That is how it ends.
			}
			return api.Explain(err)
		},
	}
	flags.add(command)
	command.Flags().StringSliceVarP(&request.Units, "unit", "u", nil, "show only the systemd `UNIT`, such as kubelet, or kernel (repeatable)")
	command.Flags().IntVarP(&request.Lines, "lines", "n", 1000, "show the last `N` lines")
	command.Flags().BoolVarP(&request.Follow, "follow", "f", false, "go on showing new lines")
	return command
}

// firstWrite keeps the first text that is written to it.
type firstWrite string

func (w *firstWrite) Write(text []byte) (int, error) {
	if *w == "" {
		*w = firstWrite(text)
	}
	return len(text), nil
}

func checkLogsRequest(request clusterstate.LogsRequest) error {
	if request.Lines < 0 || request.Lines > maxLogLines {
		return usageErrorf("--lines takes 0 to %d", maxLogLines)
	}
	for _, unit := range request.Units {
		if !unitName.MatchString(unit) {
			return usageErrorf("%.80q is not the name of a unit: give one like kubelet or containerd", unit)
		}
		if unit == "kernel" && len(request.Units) > 1 {
			return usageErrorf("--unit kernel goes with no other unit: ask twice, or leave out --unit")
		}
	}
	return nil
}
