package cli

import (
	"cmp"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"time"

	"github.com/spf13/cobra"

	"imgbuild/internal/sys/atomicfile"
	"imgbuild/pkg/internal/lab/rehearse"
	"imgbuild/pkg/internal/output"
)

type rehearseOptions struct {
	request      rehearse.Request
	names        []string
	junit        string
	list, asJSON bool
}

func newLabRehearseCommand() *cobra.Command {
	var o rehearseOptions
	command := &cobra.Command{
		Use:   "rehearse [IMAGE]",
		Short: "Boot a worker image through bad days, and say whether it became Ready",
		Long: "Boot a copy of a worker's qcow2, raw or ISO image through bad days, each on a network and with a cluster of its own.\n" +
			"Without IMAGE it builds one. It needs root and QEMU, for a sealed machine also swtpm and OVMF, and fails if any scenario does.",
		Example: "  imgbuild lab rehearse --list\n  sudo imgbuild lab rehearse out/worker.qcow2 --scenario broken-upgrade --junit results.xml",
		Args:    cobra.MaximumNArgs(1),
		RunE:    o.run,
	}
	flags := command.Flags()
	flags.StringSliceVar(&o.names, "scenario", nil, "play the one with that `NAME` (repeatable; default: all)")
	flags.BoolVar(&o.list, "list", false, "show the scenarios, and play none")
	flags.StringVar(&o.junit, "junit", "", "write the results to `FILE` as JUnit XML")
	addForceFlag(command)
	flags.StringVar(&o.request.Blueprint, "blueprint", "", "build the worker from this `FILE`, in place of an IMAGE")
	addArchFlag(command, &o.request.Arch)
	flags.StringVar(&o.request.SealingKey, "sealing-key", "", "the key `FILE` of a sealed IMAGE")
	flags.StringVar(&o.request.Lock, "lock", "", "the lock `FILE` (default imgbuild.lock)")
	flags.DurationVar(&o.request.Timeout, "timeout", 15*time.Minute, "how long to wait for each step of the machine")
	flags.BoolVar(&o.asJSON, "json", false, "print the result as JSON")
	var names []string
	for _, scenario := range rehearse.Scenarios {
		names = append(names, scenario.Name+"\t"+scenario.Description)
	}
	_ = command.RegisterFlagCompletionFunc("scenario", cobra.FixedCompletions(names, cobra.ShellCompDirectiveNoFileComp))
	return command
}

func (o *rehearseOptions) run(command *cobra.Command, args []string) (err error) {
	r := &o.request
	switch r.Scenarios, err = rehearse.Choose(o.names); {
	case err != nil:
		return usageErrorf("--scenario: %w", err)
	case command.Flags().Changed("scenario") && len(o.names) == 0, slices.Contains(args, ""):
		return usageErrorf("a name is empty: give one, or leave it out")
	case len(args) > 0 && r.Blueprint+r.Arch != "":
		return usageErrorf("an IMAGE is built already: leave out --blueprint and --arch")
	case len(args) == 0 && r.SealingKey != "":
		return usageErrorf("--sealing-key is for an IMAGE: without one, the rehearsal makes its own key")
	case len(args) > 0 && isScenario(args[0]):
		return usageErrorf("%s is a scenario, and no image: write --scenario %[1]s", args[0])
	case len(args) > 0 && filepath.Ext(args[0]) == ".toml":
		return usageErrorf("%s is no image: for a blueprint, write --blueprint %[1]s", args[0])
	case r.Timeout <= 0:
		return usageErrorf("--timeout must be above 0, as in 10m")
	case o.list:
		return o.printScenarios(command)
	}
	var report *atomicfile.File
	if o.junit != "" { // Before an hour is spent.
		target := output.Output{Path: o.junit, Content: output.Content{Kind: output.TestReport}, Force: isForced(command), Public: true}
		if err := target.Prepare(); err != nil {
			return err
		}
		if report, err = atomicfile.Create(atomicfile.Follow(o.junit), 0o644); err != nil {
			return err
		}
		defer report.Discard()
	}
	r.Image, r.Progress = cmp.Or(args...), command.ErrOrStderr()
	results, err := rehearse.Run(command.Context(), *r)
	if len(results) == 0 {
		return err
	}
	if report != nil {
		err = errors.Join(err, writeJUnit(report, results))
	}
	return errors.Join(err, o.printResults(command, results))
}

func writeJUnit(report *atomicfile.File, results []rehearse.Result) error {
	text, err := rehearse.JUnit(results)
	if err != nil {
		return err
	}
	if _, err := report.Write(text); err != nil {
		return err
	}
	return report.Commit()
}

// isScenario lets a file of that name win.
func isScenario(name string) bool {
	_, noScenario := rehearse.Choose([]string{name})
	_, noFile := os.Stat(name)
	return noScenario == nil && noFile != nil
}

type scenariosResult struct {
	Scenarios []rehearse.Scenario `json:"scenarios"`
}

func (o *rehearseOptions) printScenarios(command *cobra.Command) error {
	if o.asJSON {
		return printJSON(command, scenariosResult{o.request.Scenarios})
	}
	rows := [][]string{{"SCENARIO", "WHAT GOES WRONG"}}
	for _, scenario := range o.request.Scenarios {
		rows = append(rows, []string{scenario.Name, scenario.Description})
	}
	return printTable(command.OutOrStdout(), rows)
}

type rehearsalResult struct {
	Results []rehearse.Result `json:"results"`
}

// printResults fails if a scenario has.
func (o *rehearseOptions) printResults(command *cobra.Command, results []rehearse.Result) (err error) {
	var failed int
	rows := [][]string{{"SCENARIO", "RESULT", "TO READY", "NOTE"}}
	for _, result := range results {
		took := "-"
		switch result.Outcome {
		case rehearse.Pass:
			took = fmt.Sprintf("%.0f s", result.Seconds)
		case rehearse.Fail:
			failed++
		}
		rows = append(rows, []string{result.Scenario, string(result.Outcome), took, result.Reason})
	}
	if o.asJSON {
		err = printJSON(command, rehearsalResult{results})
	} else {
		err = printTable(command.OutOrStdout(), rows)
	}
	if err == nil && failed > 0 {
		err = fmt.Errorf("%d of %d scenarios failed", failed, len(results))
	}
	return err
}
