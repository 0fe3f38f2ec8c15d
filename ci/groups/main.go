// Command groups is "make e2e". It runs the slow tests one at a time, remembers which have passed on
// which source tree, and so goes on where it was interrupted. Its arguments are the go test command.
package main

import (
	"context"
	"errors"
	"flag"
	"fmt"
	"os"
	"os/signal"
	"path/filepath"
	"strings"
	"syscall"
)

func main() {
	if err := run(); err != nil {
		fmt.Fprintln(os.Stderr, "e2e:", err)
		os.Exit(1)
	}
}

func run() error {
	names := flag.String("group", "", "run only these groups, with commas between them")
	pattern := flag.String("run", "", "run only the tests whose names match")
	again := flag.Bool("again", false, "also run what has passed on this tree")
	onlyTable := flag.Bool("table", false, "run nothing, and show the table")
	flag.Parse()
	chosen, err := choose(groups, strings.FieldsFunc(*names, func(r rune) bool { return r == ',' || r == ' ' }), *pattern)
	if err != nil {
		return err
	}
	// The results are outside the checkout, so that they outlast "make clean" and serve every clone.
	cacheDir, err := os.UserCacheDir()
	if err != nil {
		return err
	}
	history, err := loadHistory(filepath.Join(cacheDir, "imgbuild-e2e", "results.json"))
	if err != nil {
		return err
	}
	tree, err := readTree(".")
	if err != nil {
		return err
	}
	if *onlyTable {
		printTable(os.Stdout, chosen, history, tree)
		return nil
	}
	ctx, stop := signal.NotifyContext(context.Background(), os.Interrupt, syscall.SIGTERM, syscall.SIGHUP)
	defer stop()
	r := runner{goTest: flag.Args(), dir: ".", tree: tree, history: history, out: os.Stdout}
	err = r.runAll(ctx, chosen, *again)
	if left := printTable(os.Stdout, chosen, history, tree); left > 0 {
		err = errors.Join(err, fmt.Errorf("%d have not passed on this tree: see %s/, and run the command again to go on", left, logDir))
	}
	return err
}
