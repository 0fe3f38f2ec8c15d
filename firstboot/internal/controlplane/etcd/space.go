package etcd

import (
	"bufio"
	"context"
	"errors"
	"fmt"
	"net/http"
	"slices"
	"strconv"
	"strings"
	"time"

	"imgbuild/internal/sys/backoff"
)

const (
	quotaMetric = "etcd_server_quota_backend_bytes "
	// reclaimTimeout allows for a full database on a slow disk.
	reclaimTimeout = 10 * time.Minute

	// The database is defragmented from this share of its quota on.
	defragmentPercent = 50
	// From this share of live data on, it counts as nearly full.
	warningPercent = 80
	// An alarm is cleared below this share, which leaves room for the writes that have waited.
	clearPercent = 90

	noSpace = "NOSPACE"
)

// Alarm is an alarm that a member has raised. It makes the whole cluster refuse writes until it is cleared.
type Alarm struct {
	Member ID     `json:"memberID"`
	Kind   string `json:"alarm"`
}

// Space is the size of the local member's database, in bytes, and the cluster's alarms.
type Space struct {
	Header Header `json:"header"`
	// Size is the size of the file, which counts against Quota. It shrinks only by defragmentation.
	Size   int64   `json:"dbSize,string"`
	InUse  int64   `json:"dbSizeInUse,string"`
	Quota  int64   `json:"-"`
	Alarms []Alarm `json:"alarms"`
}

// Space needs a quorum.
func (c *Client) Space(ctx context.Context) (space Space, err error) {
	if err := c.call(ctx, Local, "maintenance/alarm", request{Action: "GET"}, &space); err != nil {
		return space, err
	}
	if err := c.call(ctx, Local, "maintenance/status", request{}, &space); err != nil {
		return space, err
	}
	space.Quota, err = c.quota(ctx)
	return space, err
}

// quota reads the local member's metrics, since only they have it in every version.
func (c *Client) quota(ctx context.Context) (int64, error) {
	ctx, cancel := context.WithTimeout(ctx, requestTimeout)
	defer cancel()
	get, err := http.NewRequestWithContext(ctx, http.MethodGet, clientURL(Local)+"/metrics", nil)
	if err != nil {
		return 0, err
	}
	response, err := c.http.Do(get)
	if err != nil {
		return 0, fmt.Errorf("cannot read etcd's metrics: %w", errors.Unwrap(err))
	}
	defer response.Body.Close()
	for lines := bufio.NewScanner(response.Body); lines.Scan(); {
		if text, found := strings.CutPrefix(lines.Text(), quotaMetric); found {
			quota, err := strconv.ParseFloat(text, 64)
			return int64(quota), err
		}
	}
	return 0, errors.New("etcd's metrics do not tell its quota")
}

func (s Space) share(percent int64) int64 { return s.Quota / 100 * percent }

// Full reports whether etcd refuses writes for lack of space.
func (s Space) Full() bool {
	return slices.ContainsFunc(s.Alarms, func(alarm Alarm) bool { return alarm.Kind == noSpace })
}

// NeedsCompaction reports whether old revisions must go now. The API server drops them only every
// five minutes, and not at all while etcd is full.
func (s Space) NeedsCompaction() bool { return s.Full() || s.InUse > s.share(defragmentPercent) }

// NeedsDefragmentation reports whether the file is large, and would shrink by enough to be worth a pause.
func (s Space) NeedsDefragmentation() bool {
	free := s.Size - s.InUse
	if s.Full() {
		return free > s.Size/50
	}
	return s.Size > s.share(defragmentPercent) && free > s.share(10)
}

// ClearableAlarms returns the alarms for lack of space that are over: the local member's once it
// has room, and those of members that are gone. A snapshot brings those along.
func (s Space) ClearableAlarms(members []Member) (alarms []Alarm) {
	for _, alarm := range s.Alarms {
		exists := slices.ContainsFunc(members, func(m Member) bool { return m.ID == alarm.Member })
		if alarm.Kind == noSpace && s.Size < s.share(clearPercent) && (alarm.Member == s.Header.Member || !exists) {
			alarms = append(alarms, alarm)
		}
	}
	return alarms
}

// Problem returns a sentence with a remedy if an operator is needed, or "".
func (s Space) Problem() string {
	const remedy = "delete large or many objects with kubectl, such as Secrets, ConfigMaps and Events"
	for _, alarm := range s.Alarms {
		if alarm.Kind != noSpace {
			return fmt.Sprintf("etcd refuses all writes, as a member has raised the alarm %s: run 'imgbuild cluster restore --backup latest'", alarm.Kind)
		}
	}
	switch {
	case s.Full():
		return fmt.Sprintf("etcd is at its quota of %d MiB, and refuses all writes but deletions (alarm %s): %s, "+
			"and the alarm is cleared within a minute", s.Quota>>20, noSpace, remedy)
	case s.InUse > s.share(warningPercent):
		return fmt.Sprintf("etcd has used over %d%% of its quota of %d MiB: %s", warningPercent, s.Quota>>20, remedy)
	}
	return ""
}

// Compact drops the revisions before the one in space, and returns once their room is free.
func (c *Client) Compact(ctx context.Context, space Space) error {
	if err := c.compact(ctx, space.Header.Revision); !errors.Is(err, errCompacted) {
		return err
	}
	return nil
}

// CompactAll drops every earlier revision, and returns once the local member has done so. If another member has just
// compacted, only a compaction at a later revision shows that. The cluster's leases soon bring one.
func (c *Client) CompactAll(ctx context.Context) error {
	return backoff.Poll(ctx, time.Minute, func() error {
		space, err := c.Space(ctx)
		if err != nil {
			return err
		}
		return c.compact(ctx, space.Header.Revision)
	})
}

func (c *Client) compact(ctx context.Context, revision int64) error {
	return c.callWithin(ctx, reclaimTimeout, Local, "kv/compaction", request{Revision: revision, Physical: true}, &struct{}{})
}

// Defragment shrinks the local member's file. The member answers nobody meanwhile.
func (c *Client) Defragment(ctx context.Context) error {
	return c.callWithin(ctx, reclaimTimeout, Local, "maintenance/defragment", request{}, &struct{}{})
}

// ClearAlarm has etcd take writes again, unless there is another alarm.
func (c *Client) ClearAlarm(ctx context.Context, alarm Alarm) error {
	return c.call(ctx, Local, "maintenance/alarm", request{Action: "DEACTIVATE", Member: alarm.Member, Alarm: alarm.Kind}, &struct{}{})
}
