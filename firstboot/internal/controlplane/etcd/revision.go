package etcd

import (
	"context"
	"encoding/json"
	"os/exec"
	"time"

	"imgbuild/internal/sys/command"
)

// revisionMargin is above the writes of a week at a thousand a second.
const revisionMargin = 1_000_000_000

// revisionAfterRestore returns a revision that no client can have seen. A client that had seen a
// later one would not list again, and would miss every change until etcd had caught up with it.
//
// Nothing need be left of the cluster that is replaced, so the revision follows the clock, in
// microseconds: no etcd writes that fast. known is the highest revision on this machine.
func revisionAfterRestore(now time.Time, known int64) int64 {
	if now.UnixMicro() > known {
		return now.UnixMicro()
	}
	return known + revisionMargin
}

// revisionOf returns the last revision in a snapshot, or in the database of a member that has stopped.
func revisionOf(ctx context.Context, path string) (int64, error) {
	output, err := command.Output(exec.CommandContext(ctx, "etcdutl", "snapshot", "status", "--write-out=json", path))
	if err != nil {
		return 0, err
	}
	var status struct {
		Revision int64 `json:"revision"`
	}
	err = json.Unmarshal([]byte(output), &status)
	return status.Revision, err
}
