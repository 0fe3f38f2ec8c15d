package cli

import (
	"bufio"
	"cmp"
	"errors"
	"fmt"
	"io"
	"os"
	"strings"
	"text/tabwriter"

	"github.com/spf13/cobra"
	"golang.org/x/term"

	"imgbuild/pkg/internal/cluster"
	"imgbuild/pkg/internal/fleet"
	"imgbuild/pkg/internal/setting"
)

var errNoClusterDir = usageErrorf("no cluster is named: give --cluster DIR or set IMGBUILD_CLUSTER")

// fleetFlags are those of every command that acts on a running cluster.
type fleetFlags struct {
	apiFlags
	asJSON bool
	// needsDirectory is for commands that read or write more of it than the admin's credential.
	needsDirectory bool
}

func (f *fleetFlags) add(command *cobra.Command) {
	if f.needsDirectory {
		addClusterDirFlag(command, &f.dir)
	} else {
		f.apiFlags.add(command)
	}
	command.Flags().BoolVar(&f.asJSON, "json", false, "print the result as JSON")
}

func (f *fleetFlags) open(command *cobra.Command) (*fleet.Fleet, error) {
	if f.needsDirectory && cmp.Or(f.dir, os.Getenv("IMGBUILD_CLUSTER")) == "" {
		return nil, errNoClusterDir
	}
	dir, kubeconfigs, err := f.resolve()
	if err != nil {
		return nil, err
	}
	api, directory, err := f.connect(dir, kubeconfigs)
	if err != nil {
		return nil, err
	}
	return fleet.New(api, directory, command.ErrOrStderr()), nil
}

// openFor is open for a command whose argument is a node's name.
func (f *fleetFlags) openFor(command *cobra.Command, argument string) (running *fleet.Fleet, name string, err error) {
	if name, err = nodeName(argument); err == nil {
		running, err = f.open(command)
	}
	return running, name, err
}

// connect returns no directory for kubeconfig files.
func (f *apiFlags) connect(dir string, kubeconfigs []string) (api *cluster.API, directory *cluster.Cluster, err error) {
	if dir == "" {
		api, err = cluster.Connect(kubeconfigs, f.context)
	} else if directory, err = cluster.Open(dir); err == nil {
		api, err = directory.API()
	}
	return api, directory, err
}

// printOutcome says done, or already if nothing had to change.
func (f *fleetFlags) printOutcome(command *cobra.Command, outcome fleet.Outcome, done, already string) error {
	if f.asJSON {
		return printJSON(command, outcome)
	}
	if !outcome.Changed {
		done = already
	}
	_, err := fmt.Fprintln(command.OutOrStdout(), done)
	printNotes(command, outcome.Notes)
	return err
}

func printNotes(command *cobra.Command, notes []string) {
	for _, note := range notes {
		fmt.Fprintln(command.ErrOrStderr(), "Note:", note)
	}
}

func nodeName(text string) (string, error) {
	name, err := setting.NodeName(text)
	if err != nil {
		return "", usageError{err}
	}
	return name, nil
}

// consent is the operator's word for something that cannot be undone.
type consent struct{ yes bool }

func (c *consent) add(command *cobra.Command) {
	command.Flags().BoolVarP(&c.yes, "yes", "y", false, "do not ask")
}

// check fails early where nobody could answer.
func (c *consent) check(command *cobra.Command, risk string) error {
	if file, ok := command.InOrStdin().(*os.File); c.yes || ok && term.IsTerminal(int(file.Fd())) {
		return nil
	}
	return usageErrorf("%s\nGive --yes to go ahead.", risk)
}

// get is check and ask at once.
func (c *consent) get(command *cobra.Command, risk string) error {
	if err := c.check(command, risk); err != nil {
		return err
	}
	return c.ask(command, risk)
}

func (c *consent) ask(command *cobra.Command, risk string) error {
	if c.yes {
		return nil
	}
	fmt.Fprintf(command.ErrOrStderr(), "%s\nType yes to go ahead: ", risk)
	answer := make(chan string, 1)
	go func() {
		line, _ := bufio.NewReader(command.InOrStdin()).ReadString('\n') // No answer is a no.
		answer <- line
	}()
	select {
	case <-command.Context().Done():
	case line := <-answer:
		if strings.EqualFold(strings.TrimSpace(line), "yes") {
			return nil
		}
	}
	return errors.New("nothing was changed")
}

// printTable shows an empty cell as a hyphen, so that each line has as many words as the heading.
func printTable(out io.Writer, rows [][]string) error {
	table := tabwriter.NewWriter(out, 0, 0, 2, ' ', 0)
	for _, row := range rows {
		for i, cell := range row {
			row[i] = cmp.Or(cell, "-")
		}
		fmt.Fprintln(table, strings.Join(row, "\t"))
	}
	return table.Flush()
}
