// Package audit tells of the controller's decisions: a line for each in the journal, and
// Prometheus metrics.
package audit

import (
	"log/slog"
	"sync"
	"time"

	"golang.org/x/time/rate"
	"k8s.io/utils/lru"
)

const (
	// quietTime is how long a decision that is only repeated gets no new line.
	quietTime  = 10 * time.Minute
	remembered = 4096
	// Strangers can make any number of keys, so lines that tell of no change have a limit.
	linesPerSecond, lineBurst = 20, 1000
)

// Kind is what was decided on.
type Kind string

// The kinds.
const (
	Enrolment  Kind = "enrolment"
	ClientCSR  Kind = "client-csr"
	ServingCSR Kind = "serving-csr"
	// Guard is what the controller does unasked, such as deleting a revoked Node.
	Guard Kind = "guard"
)

// Event is one decision. No field may hold a secret.
type Event struct {
	Kind Kind
	// Outcome and Reason become labels of a metric, so each is one of a few words.
	Outcome, Reason string
	// Changed says that something was given or taken away. Such a line is never left out.
	Changed bool

	Node, Device, From, Requester string
	// Credential is the public ID of a fleet key or a token.
	Credential string
	// Object names a CSR or what a guard has removed.
	Object string
	Detail string
}

// Log is safe for concurrent use.
type Log struct {
	*metrics
	out *slog.Logger

	mutex  sync.Mutex
	recent *lru.Cache
	lines  *rate.Limiter
}

// repetition counts what has been left out since a line was written.
type repetition struct {
	written time.Time
	count   int
}

// New returns a log that writes to out.
func New(out *slog.Logger) *Log {
	return &Log{metrics: newMetrics(), out: out, recent: lru.New(remembered), lines: rate.NewLimiter(linesPerSecond, lineBurst)}
}

// Record counts an event, and writes its line unless that would add to a flood.
func (l *Log) Record(event Event) { l.recordAt(event, time.Now()) }

func (l *Log) recordAt(event Event, now time.Time) {
	l.decisions.WithLabelValues(string(event.Kind), event.Outcome, event.Reason).Inc()
	repeats, due := l.due(event, now)
	if !due {
		l.leftOut.Inc()
		return
	}
	var fields []any
	for _, field := range [][2]string{
		{"kind", string(event.Kind)}, {"outcome", event.Outcome}, {"reason", event.Reason}, {"node", event.Node}, {"device", event.Device},
		{"from", event.From}, {"requester", event.Requester}, {"credential", event.Credential}, {"object", event.Object}, {"detail", event.Detail},
	} {
		if field[1] != "" {
			fields = append(fields, field[0], field[1])
		}
	}
	if repeats > 0 {
		fields = append(fields, "repeats", repeats)
	}
	l.out.Info("audit", fields...)
}

func (l *Log) due(event Event, now time.Time) (repeats int, due bool) {
	if event.Changed {
		return 0, true
	}
	event.Object, event.Detail = "", "" // A kubelet names each of its tries anew.
	l.mutex.Lock()
	defer l.mutex.Unlock()
	item, _ := l.recent.Get(event)
	last, _ := item.(repetition)
	if now.Sub(last.written) < quietTime || !l.lines.AllowN(now, 1) {
		l.recent.Add(event, repetition{last.written, last.count + 1})
		return 0, false
	}
	l.recent.Add(event, repetition{written: now})
	return last.count, true
}
