package lab

import (
	"context"
	"errors"
	"fmt"
	"io"
	"strings"
	"time"

	"imgbuild/internal/sys/backoff"
	"imgbuild/pkg/internal/cluster/admin"
	"imgbuild/pkg/internal/cluster/client"
	"imgbuild/pkg/internal/cluster/clusterdir"
)

// workloadTimeout keeps a workload that cannot start from using up the time that emulated machines get.
const workloadTimeout = 10 * time.Minute

// checkSite finds a site's mistakes before any machine is made. dir may be empty.
func checkSite(dir string) error {
	if dir == "" {
		return nil
	}
	site, err := clusterdir.Open(dir)
	if err == nil {
		_, err = site.Spec()
	}
	return err
}

// runSite applies the site's edits to the lab, and waits for its workloads. A lab is there to be tried, so it does not ask.
func runSite(ctx context.Context, api *client.API, dir string, progress io.Writer, timeout time.Duration) error {
	directory, err := clusterdir.Open(dir)
	if err != nil {
		return err
	}
	applier := admin.NewWithoutMembers(api, directory, progress).Applier()
	var plan *admin.Plan
	// A node may be Ready before the controller has stored the settings.
	err = backoff.Poll(ctx, time.Minute, func() (err error) {
		plan, err = applier.Plan(ctx)
		return err
	})
	if err != nil {
		return err
	}
	for _, change := range plan.Changes {
		fmt.Fprintln(progress, change)
	}
	for _, note := range plan.Notes {
		fmt.Fprintln(progress, "Note:", note)
	}
	plan.Force = true
	if err := applier.Apply(ctx, plan); err != nil {
		return err
	}
	problems, err := applier.Await(ctx, plan, timeout)
	if len(problems) > 0 {
		return errors.Join(fmt.Errorf("the lab runs, but not all of the directory is in force:\n  %s", strings.Join(problems, "\n  ")), err)
	} else if err != nil {
		return err
	}
	return applier.AwaitWorkloads(ctx, plan, min(timeout, workloadTimeout))
}
