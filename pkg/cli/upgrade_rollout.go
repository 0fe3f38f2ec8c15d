package cli

import (
	"cmp"
	"errors"
	"fmt"
	"time"

	"github.com/spf13/cobra"

	"imgbuild/internal/api/clusterstate"
	"imgbuild/internal/api/release"
	"imgbuild/internal/text/terminal"
	"imgbuild/pkg/internal/cluster/client"
	"imgbuild/pkg/internal/upgrade"
)

// rejoin watches a rollout that is under way, if it is the one that was asked for.
func (o *upgradeOptions) rejoin(command *cobra.Command, api *client.API, last clusterstate.Rollout, rollback bool, url release.Source) error {
	if err := upgrade.CheckResumable(last, o.choice.Release, rollback, url); err != nil {
		return err
	}
	what := upgrade.Describe(last.Release, last.Rollback)
	fmt.Fprintf(command.ErrOrStderr(),
		"The %s is under way, with the nodes and the limits that it was given. To change those, run 'imgbuild upgrade halt' first.\n", what)
	return o.watch(command, api, last.ID)
}

func (o *upgradeOptions) start(command *cobra.Command, api *client.API, now *upgrade.Cluster, plan upgrade.Plan, url release.Source) error {
	ctx := command.Context()
	if err := cmp.Or(printUpgradePlan(command.ErrOrStderr(), plan), now.CheckController(ctx)); err != nil {
		return err
	}
	switch {
	case len(plan.Moves) == 0 && len(plan.Current) == 0:
		return errors.New("no node can be moved")
	case len(plan.Moves) == 0 && o.asJSON:
		return printJSON(command, now.Status())
	case len(plan.Moves) == 0:
		return nil
	case !plan.Rollback && url == "":
		return usageErrorf("the nodes need the repository's --url: serve it with 'imgbuild serve --releases DIR', or with any web server")
	case !plan.Rollback:
		warning, err := plan.CheckServed(ctx, url)
		if err != nil {
			return err
		} else if warning != nil {
			fmt.Fprintln(command.ErrOrStderr(), "Warning:", warning)
		}
	}
	if err := o.consent.get(command, "Each of these nodes is drained and reboots. Evicted pods lose their emptyDir volumes."); err != nil {
		return err
	}
	id, err := now.Start(ctx, plan, url, o.limits)
	if err != nil {
		return err
	}
	fmt.Fprintln(command.ErrOrStderr(),
		"The cluster carries this out, also if you end this command. 'imgbuild upgrade status' shows it, and 'imgbuild upgrade halt' ends it.")
	return o.watch(command, api, id)
}

func (o *upgradeOptions) watch(command *cobra.Command, api *client.API, id string) (err error) {
	status, err := upgrade.Watch(command.Context(), api, id, !o.noWait, func(line string) {
		fmt.Fprintln(command.ErrOrStderr(), time.Now().Format(time.TimeOnly), terminal.Line(line))
	})
	if err != nil {
		return err
	}
	failed := status.Stopped()
	if o.asJSON {
		err = printJSON(command, status)
	} else if !failed {
		_, err = fmt.Fprintln(command.OutOrStdout(), "The "+summary(status))
	}
	if failed {
		return fmt.Errorf("the %s\nOnce that is repaired, or with --skip for that node, the same command goes on", summary(status))
	}
	return err
}
