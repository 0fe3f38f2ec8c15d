package main

import (
	"fmt"
	"io"
	"text/tabwriter"
	"time"
)

// printTable shows each group and test, and returns how many tests have not passed on the tree.
func printTable(out io.Writer, chosen []group, h *history, tree tree) (left int) {
	table := tabwriter.NewWriter(out, 0, 0, 2, ' ', 0)
	defer table.Flush()
	fmt.Fprint(table, "\nGROUP AND TEST\tON THIS TREE\tTIME\tNOTE\n")
	for _, g := range chosen {
		var total time.Duration
		var passes int
		for _, t := range g.tests {
			last := h.on(tree, t)
			total += last.duration()
			if last.Outcome == passed {
				passes++
			}
		}
		left += len(g.tests) - passes
		note := ""
		if total > groupLimit && len(g.tests) > 1 {
			note = fmt.Sprintf("longer than %s: split this group", groupLimit)
		}
		fmt.Fprintf(table, "%s\t%d of %d passed\t%s\t%s\n", g.name, passes, len(g.tests), total, note)
		for _, t := range g.tests {
			printRow(table, t, h.on(tree, t), h.lastPass(t))
		}
	}
	return left
}

func printRow(table io.Writer, t test, last, lastPass result) {
	state, took := "not run", ""
	if last.Outcome != "" {
		state, took = string(last.Outcome), last.duration().String()
	}
	note := ""
	if last.Outcome != passed && lastPass.Outcome != "" {
		note = fmt.Sprintf("last passed on %s, in %s", lastPass.Ended.Format(time.DateOnly), lastPass.duration())
	}
	fmt.Fprintf(table, "  %s\t%s\t%s\t%s\n", t, state, took, note)
}
