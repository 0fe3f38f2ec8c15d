package controlplane

import (
	"context"
	"errors"
	"fmt"
	"time"

	"imgbuild/firstboot/internal/controlplane/etcd"
	"imgbuild/firstboot/internal/status"
	"imgbuild/internal/sys/diskfree"
	"imgbuild/internal/text/problem"
)

const (
	maintenanceInterval = 15 * time.Second
	// compactionInterval spares a database that is large with live data. Each compaction may end slow watches.
	compactionInterval = time.Minute
)

// maintenance keeps the local etcd member within its quota.
type maintenance struct {
	etcd    etcdClient
	dataDir string
	report  *status.Reporter

	checked, compacted time.Time
}

// run reclaims space if that is due, and reports what is left for an operator. mayPause says
// whether this member can stop answering for a while.
func (m *maintenance) run(ctx context.Context, members []etcd.Member, mayPause func() bool) {
	if time.Since(m.checked) < maintenanceInterval {
		return
	}
	m.checked = time.Now()
	space, err := m.reclaim(ctx, members, mayPause)
	if text := space.Problem(); err == nil && text != "" {
		err = errors.New(text)
	}
	if ctx.Err() == nil {
		m.report.Notice(etcdSubject, err)
	}
}

// reclaim returns the space as it is afterwards.
func (m *maintenance) reclaim(ctx context.Context, members []etcd.Member, mayPause func() bool) (etcd.Space, error) {
	space, err := m.etcd.Space(ctx)
	if err == nil && space.NeedsCompaction() && (space.Full() || time.Since(m.compacted) > compactionInterval) {
		m.compacted = time.Now()
		if err := m.etcd.Compact(ctx, space); err != nil {
			return space, fmt.Errorf("cannot compact etcd: %w", err)
		}
		space, err = m.etcd.Space(ctx)
	}
	// A full cluster takes no writes, so it can give no turn and loses little by a pause.
	if err == nil && space.NeedsDefragmentation() && (space.Full() || mayPause()) {
		if err := m.defragment(ctx, space); err != nil {
			return space, err
		}
		space, err = m.etcd.Space(ctx)
	}
	alarms := space.ClearableAlarms(members)
	if err != nil || len(alarms) == 0 {
		return space, err
	}
	for _, alarm := range alarms {
		if err := m.etcd.ClearAlarm(ctx, alarm); err != nil {
			return space, fmt.Errorf("cannot clear etcd's alarm %s: %w", alarm.Kind, err)
		}
		m.report.Say("etcd: it has room again, and the alarm " + alarm.Kind + " is cleared")
	}
	return m.etcd.Space(ctx)
}

func (m *maintenance) defragment(ctx context.Context, space etcd.Space) error {
	if diskfree.Bytes(m.dataDir) < space.InUse {
		return problem.Errorf("%s has no room for the copy that defragments etcd", etcd.DataDir).WithRemedy("free %d MiB there", space.InUse>>20+1)
	}
	if err := m.etcd.Defragment(ctx); err != nil {
		return fmt.Errorf("cannot defragment etcd: %w", err)
	}
	m.report.Say(fmt.Sprintf("etcd: defragmented, from %d to about %d MiB", space.Size>>20, space.InUse>>20))
	return nil
}

// purge leaves only the present version of each object in the database. Earlier ones would get into every snapshot.
func (m *maintenance) purge(ctx context.Context) error {
	if err := m.etcd.CompactAll(ctx); err != nil {
		return fmt.Errorf("cannot compact etcd: %w", err)
	}
	space, err := m.etcd.Space(ctx)
	if err != nil {
		return err
	}
	return m.defragment(ctx, space)
}
