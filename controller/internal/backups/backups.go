// Package backups makes this control plane's backups of etcd, sends them where the Spec says, and has workers keep copies.
package backups

import (
	"cmp"
	"context"
	"fmt"
	"log/slog"
	"sync"
	"time"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"imgbuild/controller/internal/view"
	"imgbuild/internal/api/backup"
	"imgbuild/internal/api/clusterspec"
	"imgbuild/internal/api/clusterstate"
	"imgbuild/internal/api/clustertls"
	"imgbuild/internal/kube/records"
	"imgbuild/internal/sys/backoff"
)

const (
	lookInterval = 5 * time.Second
	// retryInterval spaces out what has failed.
	retryInterval = 5 * time.Minute
	workTimeout   = time.Hour
)

// Run returns when ctx ends.
func Run(ctx context.Context, cluster *view.View, node string, authority *clustertls.Authority) {
	var keepers sync.WaitGroup
	defer keepers.Wait()
	keepers.Go(func() { orderCopies(ctx, cluster) })
	s := schedule{cluster: cluster, node: node, authority: authority}
	// A restore, which is all that changes the founding, stops the controller.
	err := view.Retry(ctx, "read the cluster's founding", func() error {
		system, err := cluster.Client.Namespaces().Get(ctx, metav1.NamespaceSystem, metav1.GetOptions{})
		if err == nil {
			s.founding, s.founded = string(system.UID), system.CreationTimestamp.Time
		}
		return err
	})
	for err == nil {
		s.look(ctx)
		backoff.Sleep(ctx, lookInterval)
		err = ctx.Err()
	}
}

// schedule goes by the files, so it outlasts a restart.
type schedule struct {
	cluster   *view.View
	node      string
	authority *clustertls.Authority
	founding  string
	founded   time.Time

	making  attempt
	sending map[string]*attempt
}

// attempt is the last try at one piece of work.
type attempt struct {
	what    string
	ended   time.Time
	failure error
}

// do runs work, unless the same has succeeded, or has failed only just now.
func (a *attempt) do(ctx context.Context, what string, pause time.Duration, work func(context.Context) error) error {
	if a.what != what || a.failure != nil && time.Since(a.ended) > pause {
		ctx, cancel := context.WithTimeout(ctx, workTimeout)
		defer cancel()
		failure := work(ctx)
		*a = attempt{what, time.Now(), failure}
		if failure != nil {
			slog.Warn("a backup has failed", "cause", failure)
		}
	}
	return a.failure
}

// last returns the newest backup, and when the next is due. One from a clock that was ahead does not count.
func (s *schedule) last(settings clusterspec.Backups) (last backup.Backup, due time.Time) {
	due = s.founded.Add(settings.Grace())
	for _, b := range backup.List(backup.Dir) {
		if b.Node == s.node && b.Founding == backup.ShortFounding(s.founding) && time.Until(b.Time) < time.Minute {
			last, due = b, b.Time.Add(settings.Every)
		}
	}
	if time.Until(due) > settings.Every+time.Minute {
		due = time.Now().Truncate(settings.Grace())
	}
	return last, due.UTC()
}

func (s *schedule) look(ctx context.Context) {
	spec := s.cluster.Spec().Spec
	settings := spec.Backups.WithDefaults()
	status := clusterstate.BackupStatus{Version: clusterstate.Version, Node: s.node}
	pause := min(retryInterval, settings.Every/2)
	last, due := s.last(settings)
	if !settings.Off && !time.Now().Before(due) {
		what := fmt.Sprint(due, settings.MaxSize)
		if err := s.making.do(ctx, what, pause, func(ctx context.Context) error { return s.make(ctx, settings) }); err != nil {
			status.Problems = append(status.Problems, "the last backup has failed: "+err.Error())
		}
		last, due = s.last(settings)
	}
	status.Last, status.Size, status.Due = last.Name, last.Size, due
	if !settings.Off && last.Name != "" {
		s.send(ctx, spec, last, pause, &status)
	}
	if err := s.record(ctx, status); err != nil && !records.LostRace(err) && ctx.Err() == nil {
		slog.Warn("cannot record the state of the backups", "cause", err)
	}
}

func (s *schedule) send(ctx context.Context, spec clusterspec.Spec, last backup.Backup, pause time.Duration, status *clusterstate.BackupStatus) {
	if s.sending == nil {
		s.sending = map[string]*attempt{}
	}
	for _, place := range placesOf(spec) {
		s.sending[place.name] = cmp.Or(s.sending[place.name], &attempt{})
		err := s.sending[place.name].do(ctx, fmt.Sprint(last.Name, spec.Backups), pause, func(ctx context.Context) error { return place.send(ctx, spec, last) })
		if err != nil {
			status.Problems = append(status.Problems, fmt.Sprintf("cannot send the backup to %s: %v", place.name, err))
		} else {
			status.Copies = append(status.Copies, place.name)
		}
	}
}

func (s *schedule) record(ctx context.Context, status clusterstate.BackupStatus) error {
	name := clusterstate.BackupStatusName(s.node)
	stored, err := view.Read[clusterstate.BackupStatus](s.cluster, name)
	if err != nil || clusterstate.Encode(stored.Record) == clusterstate.Encode(status) {
		return err
	}
	stored.Record = status
	_, err = records.Write(ctx, s.cluster.Client, name, clusterstate.KindBackup, stored)
	return err
}
