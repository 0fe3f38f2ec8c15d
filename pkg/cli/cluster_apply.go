package cli

import (
	"cmp"
	"errors"
	"fmt"
	"strings"
	"time"

	"github.com/spf13/cobra"

	"imgbuild/pkg/internal/cluster/admin"
)

type applyResult struct {
	*admin.Plan
	Pushed bool `json:"pushed"`
	// Problems are what the cluster could not do.
	Problems []string `json:"problems,omitempty"`
}

type applyOptions struct {
	fleetFlags
	deletions             admin.Deletions
	consent               consent
	dryRun, noWait, force bool
	timeout               time.Duration
}

func newClusterApplyCommand() *cobra.Command {
	options := applyOptions{fleetFlags: fleetFlags{needsDirectory: true}}
	command := &cobra.Command{
		Use:     "apply",
		Short:   "Show the directory's edits and push them to the running cluster",
		Example: "  imgbuild cluster apply --cluster lab --dry-run\n  imgbuild cluster apply --cluster lab",
		Args:    cobra.NoArgs,
		RunE:    func(command *cobra.Command, _ []string) error { return options.run(command) },
	}
	options.add(command)
	options.consent.add(command)
	flags := command.Flags()
	flags.BoolVar(&options.force, "force", false, "push even if that undoes what was applied from another checkout")
	flags.StringArrayVar(&options.deletions.Named, "delete", nil, "also delete this removed namespace, claim, volume or CRD, as `KIND/NAME` or KIND/NAMESPACE/NAME (repeatable)")
	flags.BoolVar(&options.deletions.KeepAll, "keep-removed", false, "leave in the cluster what has left the directory")
	flags.BoolVar(&options.dryRun, "dry-run", false, "show the edits and push nothing")
	flags.BoolVar(&options.noWait, "no-wait", false, "do not wait for the cluster to take the edits up")
	flags.DurationVar(&options.timeout, "timeout", 10*time.Minute, "how long to wait for that")
	return command
}

func checkTimeout(timeout time.Duration) error {
	if timeout <= 0 {
		return usageErrorf("--timeout %s leaves no time: give one such as 90s or 10m", timeout)
	}
	return nil
}

func (o *applyOptions) run(command *cobra.Command) error {
	if err := checkTimeout(o.timeout); err != nil {
		return err
	}
	running, err := o.open(command)
	if err != nil {
		return err
	}
	applier := admin.Applier{Fleet: running, Deletions: o.deletions}
	plan, err := applier.Plan(command.Context())
	if err != nil && !o.dryRun {
		plan, err = applier.PlanAfterFirstStart(command.Context(), err, o.timeout)
	}
	if err != nil {
		return err
	}
	plan.Force = o.force
	if !o.asJSON {
		printPlan(command, plan)
	}
	result := applyResult{Plan: plan}
	err = o.carryOut(command, running, &result)
	if o.asJSON {
		err = cmp.Or(err, printJSON(command, result))
	}
	return err
}

func (o *applyOptions) carryOut(command *cobra.Command, running *admin.Fleet, result *applyResult) (err error) {
	if o.dryRun || o.consent.yes {
		printNotes(command, result.Disruptions)
	}
	if err := result.Refusal(); err != nil || o.dryRun {
		return err
	}
	if result.Renumbers && o.noWait {
		return usageErrorf("a site is renumbered in steps, each of which waits for the one before: leave out --no-wait")
	}
	if len(result.Disruptions) > 0 {
		if err := o.consent.get(command, strings.Join(result.Disruptions, "\n")); err != nil {
			return err
		}
	}
	if result.Renumbers {
		running, err = running.Applier().Renumber(command.Context(), result.Plan, o.timeout)
	} else {
		err = running.Applier().Apply(command.Context(), result.Plan)
	}
	if err != nil {
		return err
	}
	result.Pushed = len(result.Changes) > 0
	if result.Pushed {
		fmt.Fprintln(command.ErrOrStderr(), "Pushed to the cluster.")
	}
	if o.noWait {
		if result.Encrypts {
			printNotes(command, []string{"The Secrets are encrypted only by an apply without --no-wait."})
		}
		return nil
	}
	// With nothing to change, an earlier push may still be under way, or have failed.
	result.Problems, err = running.Applier().Await(command.Context(), result.Plan, o.timeout)
	if len(result.Problems) > 0 {
		return errors.Join(fmt.Errorf("the cluster could not do all of it; fix this and apply again:\n  %s", strings.Join(result.Problems, "\n  ")), err)
	}
	if err == nil {
		err = running.Applier().Encrypt(command.Context(), result.Plan, o.timeout)
	}
	if err == nil && result.Pushed {
		fmt.Fprintln(command.ErrOrStderr(), "Applied.")
	}
	return err
}

func printPlan(command *cobra.Command, plan *admin.Plan) {
	out := command.OutOrStdout()
	if len(plan.Changes) == 0 && len(plan.Refused) == 0 {
		fmt.Fprintln(out, "Nothing to change.")
	}
	for _, change := range plan.Changes {
		fmt.Fprintln(out, change)
	}
	printNotes(command, plan.Notes)
}
