package cli

import (
	"cmp"
	"fmt"
	"io"
	"slices"
	"strconv"
	"strings"

	"github.com/spf13/cobra"

	"imgbuild/internal/text/terminal"
	"imgbuild/pkg/internal/cluster/admin"
)

type sitesResult struct {
	Sites []admin.Site `json:"sites"`
}

// showSites fails if a site cannot be read at all.
func showSites(command *cobra.Command, flags fleetFlags, dirs []string) (err error) {
	if flags.kubeconfig != "" || flags.context != "" {
		return usageErrorf("each of several clusters is asked with its own directory's credential: leave out --kubeconfig and --context")
	}
	if slices.Contains(dirs, "") {
		return usageErrorf("a DIR is empty: name a cluster's directory")
	}
	sites := admin.Sites(command.Context(), dirs, func(dir string) (*admin.Fleet, error) {
		cluster, err := (&apiFlags{dir: dir}).connect()
		if err != nil {
			return nil, err
		}
		return admin.New(cluster.api, cluster.directory, io.Discard), nil
	})
	if err := command.Context().Err(); err != nil {
		return err
	}
	if flags.asJSON {
		err = printJSON(command, sitesResult{sites})
	} else {
		err = printTable(command.OutOrStdout(), siteRows(sites))
	}
	total := len(sites)
	if silent := slices.DeleteFunc(sites, func(s admin.Site) bool { return s.State != admin.SiteUnreachable && s.State != admin.SiteUnreadable }); len(silent) > 0 {
		return fmt.Errorf("%d of %d sites could not be read", len(silent), total)
	}
	return err
}

func siteRows(sites []admin.Site) [][]string {
	rows := [][]string{{"SITE", "STATE", "READY", "WAITING", "IMAGE", "LAST-BACKUP", "PROBLEM"}}
	for _, s := range sites {
		row := []string{terminal.Line(s.Directory), string(s.State), "", "", strings.Join(s.ImageVersions, ","), "", cmp.Or(s.Problems...)}
		if s.State == admin.SiteWell || s.State == admin.SiteHasProblems {
			row[2], row[3], row[5] = fmt.Sprintf("%d/%d", s.Ready, s.Nodes), strconv.Itoa(s.Waiting), either(s.LastBackup.IsZero(), "none", s.LastBackup.Format(timeInTable))
		}
		if len(s.Problems) > 1 {
			row[6] += fmt.Sprintf(" (and %d more)", len(s.Problems)-1)
		}
		rows = append(rows, row)
	}
	return rows
}
