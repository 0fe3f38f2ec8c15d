package cli

import (
	"cmp"
	"fmt"
	"io"
	"strings"

	"imgbuild/internal/api/clusterstate"
	"imgbuild/internal/api/release"
	"imgbuild/internal/stack"
	"imgbuild/internal/sys/blockdev"
	"imgbuild/internal/text/terminal"
	"imgbuild/pkg/internal/upgrade"
)

// fromTo shows one value if the two are the same.
func fromTo(from, to string) string {
	if from == to {
		return from
	}
	return cmp.Or(from, "none") + " -> " + cmp.Or(to, "none")
}

// shortOS is a release's number, or the start of a commit that is none.
func shortOS(os release.OS) string {
	if os.Sequence > 0 {
		return fmt.Sprint(os.Sequence)
	}
	return fmt.Sprintf("%.12s", os.Commit)
}

func printUpgradePlan(out io.Writer, plan upgrade.Plan) error {
	rows := [][]string{{"WAVE", "NODE", "ROLE", "RELEASE", "KUBERNETES", "PACKAGES", "DOWNLOAD"}}
	var bound string
	for _, move := range plan.Moves {
		wave, packages, download := fmt.Sprint(move.Wave), "unknown", blockdev.Size(move.Download)
		if move.Canary {
			wave += " (canary)"
		} else if move.Wave == 0 {
			wave = "when back"
		}
		if change := plan.ChangeOf(move); change.Known {
			packages = fmt.Sprint(len(change.Packages), " changed")
		} else if plan.Rollback {
			packages = ""
		}
		if move.Whole {
			bound = "up to "
			download = bound + download
		}
		rows = append(rows, printable(wave, move.Node, string(move.Role), fromTo(shortOS(move.From), shortOS(move.To)),
			fromTo(move.From.Kubernetes, move.To.Kubernetes), packages, download))
	}
	if len(plan.Moves) > 0 {
		if err := printTable(out, rows); err != nil {
			return err
		}
		fmt.Fprintln(out)
	}
	for _, change := range plan.Changes {
		printChange(out, change)
	}
	for _, group := range upgrade.Grouped(plan.LeftOut) {
		fmt.Fprintln(out, terminal.Line("Left out: "+group.Node+": "+group.Reason))
	}
	if plan.Rollback {
		_, err := fmt.Fprintf(out, "Nodes to take back from release %d: %d. They download nothing.\n", plan.Release, len(plan.Moves))
		return err
	}
	_, err := fmt.Fprintf(out, "Nodes to upgrade to release %d: %d, with a download of %s%s in all. Up to date: %d.\n",
		plan.Release, len(plan.Moves), bound, blockdev.Size(plan.Download), len(plan.Current))
	return err
}

func printUpgradePath(out io.Writer, path []upgrade.Step) error {
	if len(path) == 0 {
		return nil
	}
	fmt.Fprintf(out, "\nThe way to Kubernetes %s, one release after the other:\n", stack.Default().Minor())
	rows := [][]string{{"STEP", "KUBERNETES", "ETCD", "COMMAND"}}
	for i, step := range path {
		rows = append(rows, printable(fmt.Sprint(i+1), step.Kubernetes, step.Etcd, step.Command))
	}
	if err := printTable(out, rows); err != nil || path[len(path)-1].Release > 0 {
		return err
	}
	_, err := fmt.Fprint(out, `
After each lock command, make that release and roll it out. Add your usual --blueprint, --cluster and --url.
  imgbuild build --role=controlplane --format=ostree
  imgbuild build --role=worker --format=ostree
  imgbuild release create out/controlplane.ostree out/worker.ostree
  imgbuild upgrade apply
`)
	return err
}

func printChange(out io.Writer, change upgrade.Change) {
	var lines []string
	if change.From.Name != change.To.Name {
		lines = append(lines, "blueprint "+fromTo(change.From.Name, change.To.Name))
	}
	if !change.Known {
		lines = append(lines, "what these nodes run is no release here, so their packages are unknown and no delta fits")
	}
	for _, pkg := range change.Packages {
		lines = append(lines, pkg.Name+" "+fromTo(pkg.From, pkg.To))
	}
	if len(lines) > 0 {
		heading := terminal.Line(fmt.Sprintf("From %s to %s, for a %s:", change.From, change.To, change.To.Role))
		fmt.Fprintf(out, "%s\n  %s\n\n", heading, strings.Join(printable(lines...), "\n  "))
	}
}

// summary follows "the".
func summary(s upgrade.Status) string {
	text := fmt.Sprintf("%s is %s, with %d of %d nodes done", upgrade.Describe(s.Release, s.Rollback), s.State, s.Done, len(s.Turns))
	if s.Failed > 0 {
		text += fmt.Sprintf(" and %d failed", s.Failed)
	}
	return terminal.Line(strings.TrimSuffix(text+": "+s.Reason, ": ") + ".")
}

func printUpgradeStatus(out io.Writer, s upgrade.Status) error {
	turns := map[string]clusterstate.Turn{}
	for _, turn := range s.Turns {
		turn.Step = cmp.Or(turn.Step, "pending")
		turns[turn.Name] = turn
	}
	rows := [][]string{{"NODE", "ROLE", "READY", "RELEASE", "BEFORE", "KUBERNETES", "STEP", "NOTE"}}
	for _, node := range s.Nodes {
		turn, ready := turns[node.Name], yesOrNo(node.Ready)
		note := cmp.Or(turn.Note, node.Problem, node.Fixed, string(node.Phase))
		if rejection, found := node.LastRejection(); found && note == "" {
			note = rejection.String()
		}
		rows = append(rows, printable(node.Name, string(node.Role), ready, shortOS(node.Running),
			shortOS(node.Previous), node.Running.Kubernetes, string(turn.Step), note))
	}
	if err := printTable(out, rows); err != nil || s.State == upgrade.None {
		return err
	}
	_, err := fmt.Fprintln(out, "\nThe "+summary(s))
	return err
}
