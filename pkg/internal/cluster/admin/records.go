package admin

import (
	"context"

	"imgbuild/internal/api/clusterstate"
	"imgbuild/internal/kube/kubeclient"
	"imgbuild/internal/kube/records"
)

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
