package cli

import (
	"cmp"
	"fmt"
	"os"

	"github.com/spf13/cobra"

	"imgbuild/pkg/internal/cluster/admin"
	"imgbuild/pkg/internal/input/field"
)

var errNoClusterDir = usageErrorf("no cluster is named: give --cluster DIR or set IMGBUILD_CLUSTER")

// fleetFlags are the flags of every command that acts on a running cluster.
type fleetFlags struct {
	apiFlags
	asJSON bool
	// needsDirectory is for commands that read or write more of it than the admin's credential.
	needsDirectory bool
	// needsSecrets is for commands that change the directory's keys. They use its own kubeconfig, and no other.
	needsSecrets bool
}

func (f *fleetFlags) add(command *cobra.Command) {
	if f.needsSecrets {
		addClusterDirFlag(command, &f.dir)
	} else {
		f.apiFlags.add(command)
	}
	command.Flags().BoolVar(&f.asJSON, "json", false, "print the result as JSON")
}

func (f *fleetFlags) open(command *cobra.Command) (*admin.Fleet, error) {
	if f.needsDirectory || f.needsSecrets {
		if f.dir = cmp.Or(f.dir, os.Getenv("IMGBUILD_CLUSTER")); f.dir == "" {
			return nil, errNoClusterDir
		}
	}
	cluster, err := f.connect()
	if err == nil && f.needsSecrets {
		cluster.api, err = cluster.directory.APIThrough(nil)
	}
	if err != nil {
		return nil, err
	}
	return cluster.admin(command), nil
}

// openFor is open for a command whose argument is a node's name.
func (f *fleetFlags) openFor(command *cobra.Command, argument string) (running *admin.Fleet, name string, err error) {
	if name, err = nodeName(argument); err == nil {
		running, err = f.open(command)
	}
	return running, name, err
}

// printOutcome says done, or already if nothing had to change.
func (f *fleetFlags) printOutcome(command *cobra.Command, outcome admin.Outcome, done, already string) error {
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

func nodeName(text string) (string, error) {
	name, err := field.NodeName(text)
	if err != nil {
		return "", usageError{err}
	}
	return name, nil
}
