// Package revocation keeps the copies of the ledger of revocations in step, and shuts out
// the nodes that it names.
package revocation

import (
	"context"
	"log/slog"
	"os"
	"sync"
	"time"

	corev1 "k8s.io/api/core/v1"

	"imgbuild/controller/internal/view"
	"imgbuild/internal/api/clusterstate"
	"imgbuild/internal/api/revocationfile"
	"imgbuild/internal/kube/records"
	"imgbuild/internal/text/problem"
)

// Ledger is the merge of every copy that this replica has seen, so it never steps back.
type Ledger struct {
	cluster *view.View
	// path is the copy that outlasts a restore of etcd.
	path string

	mutex  sync.Mutex
	merged clusterstate.Revocations
	// seen is the version of the API's copy that merged includes.
	seen string
}

// Open returns once the API has all that this machine's copies know.
func Open(ctx context.Context, cluster *view.View) (*Ledger, error) {
	l := &Ledger{cluster: cluster, path: clusterstate.RevocationsPath}
	seed, err := revocationfile.Read(clusterstate.RevocationsSeedPath)
	if err != nil {
		slog.Error("the image's revocations are left out: 'imgbuild cluster apply' brings those of the cluster directory", "cause", err)
	}
	own, err := readOrSetAside(l.path)
	if err != nil {
		return nil, err
	}
	l.merged = seed.Merge(own)
	return l, view.Retry(ctx, "merge the revocations", func() error { return l.share(ctx) })
}

// Current returns the ledger, which nobody may change.
func (l *Ledger) Current() clusterstate.Revocations {
	l.mutex.Lock()
	defer l.mutex.Unlock()
	configMap := view.Get[*corev1.ConfigMap](l.cluster.Records, clusterstate.Namespace+"/"+clusterstate.RevocationsName)
	if configMap != nil && configMap.ResourceVersion != l.seen {
		stored, _ := records.Decode[clusterstate.Revocations](configMap) // share reports a copy that cannot be read.
		l.merged, l.seen = l.merged.Merge(stored.Record), configMap.ResourceVersion
	}
	return l.merged
}

// share brings the API's copy up to date.
func (l *Ledger) share(ctx context.Context) error {
	stored, err := view.Read[clusterstate.Revocations](l.cluster, clusterstate.RevocationsName)
	if err != nil {
		return problem.Errorf("%w", err).WithRemedy("if it is damaged, delete it, and the control planes' copies take its place")
	}
	merged := l.Current().Merge(stored.Record)
	if merged.IsEmpty() || clusterstate.Encode(merged) == clusterstate.Encode(stored.Record) {
		return nil
	}
	stored.Record = merged
	_, err = records.Write(ctx, l.cluster.Client, clusterstate.RevocationsName, "", stored)
	return err
}

// save brings this machine's copy up to date, and takes up what the agent has added to it.
func (l *Ledger) save() error {
	if _, err := readOrSetAside(l.path); err != nil {
		return err
	}
	merged, err := revocationfile.Add(l.path, l.Current())
	l.mutex.Lock()
	defer l.mutex.Unlock()
	l.merged = l.merged.Merge(merged)
	return err
}

// readOrSetAside keeps a copy that cannot be read from being overwritten. The other copies
// stand in for it.
func readOrSetAside(path string) (clusterstate.Revocations, error) {
	ledger, err := revocationfile.Read(path)
	if err == nil {
		return ledger, nil
	}
	aside := path + ".unreadable-" + time.Now().UTC().Format("20060102T150405")
	slog.Error("this machine's revocations are set aside: 'imgbuild cluster apply' brings those of the cluster directory", "as", aside, "cause", err)
	return ledger, os.Rename(path, aside)
}
