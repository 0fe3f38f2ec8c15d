// Package admin is what an operator does to a running cluster: through its API, and through
// the control planes' member port, which answers while the API does not.
//
// All text in its results and errors is safe to print, whoever sent it.
package admin

import (
	"context"
	"errors"
	"fmt"
	"io"
	"strings"
	"time"

	"k8s.io/apimachinery/pkg/util/wait"

	"imgbuild/internal/api/clusterstate"
	"imgbuild/internal/api/memberapi"
	"imgbuild/internal/kube/kubeclient"
	"imgbuild/internal/kube/records"
	"imgbuild/internal/text/terminal"
	"imgbuild/pkg/internal/cluster/client"
	"imgbuild/pkg/internal/cluster/clusterdir"
)

const (
	pollInterval = 500 * time.Millisecond
	// quickTimeout bounds a look at something that may well be down.
	quickTimeout = 10 * time.Second
	// maxText bounds one piece of text from a machine, in characters.
	maxText = 1000
	// shortID is how much of a key's ID is shown. Commands take any unique prefix.
	shortID = 12
)

// Fleet is an admin's connection to one cluster, and what can be seen through it. Applier, Access, Membership
// and Backups change the cluster.
type Fleet struct {
	api  *client.API
	kube *kubeclient.Client
	// members is nil for an admin without a client certificate.
	members *memberapi.Client
	// directory is nil for an admin who gave a kubeconfig.
	directory *clusterdir.Cluster
	progress  io.Writer
}

// New returns the cluster behind api. directory may be nil, except for Plan and RotateKey.
func New(api *client.API, directory *clusterdir.Cluster, progress io.Writer) *Fleet {
	return &Fleet{api: api, kube: api.Kube(), members: api.Members(), directory: directory, progress: progress}
}

// NewWithoutMembers is New for a cluster of which only the API can be reached.
func NewWithoutMembers(api *client.API, directory *clusterdir.Cluster, progress io.Writer) *Fleet {
	return &Fleet{api: api, kube: api.Kube(), directory: directory, progress: progress}
}

func (f *Fleet) say(format string, args ...any) {
	fmt.Fprintln(f.progress, plain(fmt.Sprintf(format, args...)))
}

// await repeats check until nothing is pending, and says each new thing that it waits for.
// An error from check ends the wait.
func (f *Fleet) await(ctx context.Context, timeout time.Duration, check func(context.Context) (pending string, err error)) error {
	last := "an answer"
	var failure error
	expired := wait.PollUntilContextTimeout(ctx, pollInterval, timeout, true, func(ctx context.Context) (bool, error) {
		var pending string
		pending, failure = check(ctx)
		if deadline, _ := ctx.Deadline(); failure != nil && !time.Now().Before(deadline) {
			return false, context.DeadlineExceeded // The check has only been cut short.
		}
		done := failure != nil || pending == ""
		if !done && pending != last && ctx.Err() == nil {
			last = pending
			f.say("Waiting for %s", pending)
		}
		return done, nil
	})
	if expired != nil {
		return errors.Join(ctx.Err(), fmt.Errorf("waited %s for %s", timeout, plain(last)))
	}
	return failure
}

// plain makes a machine's text safe to print.
func plain(text string) string { return terminal.Short(text, maxText) }

func plainAll(texts []string) []string {
	var result []string
	for _, text := range texts {
		result = append(result, plain(text))
	}
	return result
}

// Short returns the part of a key's ID that people see.
func Short(id string) string { return id[:min(len(id), shortID)] }

func list(words []string) string { return strings.Join(words, ", ") }

// getRecord returns the zero record when there is none.
func getRecord[R clusterstate.Record](ctx context.Context, f *Fleet, name string) (R, error) {
	stored, err := records.Get[R](ctx, f.kube, name)
	return stored.Record, f.api.Explain(err)
}

// updateRecord edits a record, and reports whether it exists.
func updateRecord[R clusterstate.Record](ctx context.Context, f *Fleet, name string, edit func(*R) error) (found bool, err error) {
	err = records.Edit(ctx, f.kube, name, func(stored *records.Stored[R]) error {
		if found = stored.Exists(); !found {
			return nil
		}
		return edit(&stored.Record)
	})
	return found && err == nil, f.api.Explain(kubeclient.IgnoreNotFound(err))
}
