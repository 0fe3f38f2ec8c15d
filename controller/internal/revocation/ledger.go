// Package revocation keeps the copies of the ledger of revocations in step, and shuts out
// the nodes that it names.
package revocation

import (
	"context"
	"errors"
	"fmt"
	"io/fs"
	"log/slog"
	"os"
	"path/filepath"
	"sync"
	"time"

	corev1 "k8s.io/api/core/v1"

	"imgbuild/controller/internal/view"
	"imgbuild/internal/atomicfile"
	"imgbuild/internal/clusterstate"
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
	seed, err := readFile(clusterstate.RevocationsSeedPath)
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
		stored, _ := view.Decode[clusterstate.Revocations](configMap) // share reports a copy that cannot be read.
		l.merged, l.seen = l.merged.Merge(stored.Record), configMap.ResourceVersion
	}
	return l.merged
}

// share brings the API's copy up to date.
func (l *Ledger) share(ctx context.Context) error {
	stored, err := view.Read[clusterstate.Revocations](l.cluster, clusterstate.RevocationsName)
	if err != nil {
		return fmt.Errorf("%w: if it is damaged, delete it, and the control planes' copies take its place", err)
	}
	merged := l.Current().Merge(stored.Record)
	if len(merged.Entries) == 0 || clusterstate.Encode(merged) == clusterstate.Encode(stored.Record) {
		return nil
	}
	stored.Record = merged
	_, err = view.Write(ctx, l.cluster, clusterstate.RevocationsName, "", stored)
	return err
}

// save brings this machine's copy up to date.
func (l *Ledger) save() error {
	text := clusterstate.Encode(l.Current()) + "\n"
	if old, err := os.ReadFile(l.path); err == nil && string(old) == text {
		return nil
	}
	if err := os.MkdirAll(filepath.Dir(l.path), 0o700); err != nil {
		return err
	}
	return atomicfile.Write(l.path, []byte(text), 0o600)
}

// readFile takes a missing file for an empty ledger.
func readFile(path string) (clusterstate.Revocations, error) {
	text, err := os.ReadFile(path)
	if errors.Is(err, fs.ErrNotExist) {
		return clusterstate.Revocations{}, nil
	} else if err != nil {
		return clusterstate.Revocations{}, err
	}
	ledger, err := clusterstate.Decode[clusterstate.Revocations](string(text))
	if err != nil {
		return clusterstate.Revocations{}, fmt.Errorf("%s: %w", path, err)
	}
	return ledger, nil
}

// readOrSetAside keeps a copy that cannot be read from being overwritten. The other copies
// stand in for it.
func readOrSetAside(path string) (clusterstate.Revocations, error) {
	ledger, err := readFile(path)
	if err == nil {
		return ledger, nil
	}
	aside := path + ".unreadable-" + time.Now().UTC().Format("20060102T150405")
	slog.Error("this machine's revocations are set aside: 'imgbuild cluster apply' brings those of the cluster directory", "as", aside, "cause", err)
	return ledger, os.Rename(path, aside)
}
