package enrolserver

import (
	"context"
	"net"
	"net/http"
	"net/netip"
	"sync"
	"time"

	"golang.org/x/time/rate"
	"k8s.io/utils/lru"

	"imgbuild/controller/internal/audit"
	"imgbuild/internal/api/enrol"
)

// The limits of one replica. NAT or a load balancer makes a whole site one address, so an
// address may bring a thousand machines at once. It gets half of each overall limit, so
// that it cannot shut out the others.
const (
	overallRate, overallBurst = 200, 4000
	addressRate, addressBurst = overallRate / 2, overallBurst / 2
	deviceRate, deviceBurst   = 1, 20

	maxConnections        = 1024
	maxAddressConnections = maxConnections / 2
	maxDecisions          = 32
	maxHeaderSize         = 4 << 10

	// readTimeout is for the handshake, and again for the request.
	readTimeout     = 10 * time.Second
	turnTimeout     = time.Second
	decisionTimeout = 20 * time.Second

	rememberedSenders = 8192
)

type limits struct {
	overall             *rate.Limiter
	byAddress, byDevice *rates
	turns               chan struct{}
}

func newLimits() *limits {
	return &limits{
		overall:   rate.NewLimiter(overallRate, overallBurst),
		byAddress: &rates{each: addressRate, burst: addressBurst, senders: lru.New(rememberedSenders)},
		byDevice:  &rates{each: deviceRate, burst: deviceBurst, senders: lru.New(rememberedSenders)},
		turns:     make(chan struct{}, maxDecisions),
	}
}

func (l *limits) takeTurn(ctx context.Context) bool {
	select {
	case l.turns <- struct{}{}:
		return true
	case <-ctx.Done():
	case <-time.After(turnTimeout):
	}
	return false
}

func (l *limits) endTurn() { <-l.turns }

// rates is a limit for each sender.
type rates struct {
	each    rate.Limit
	burst   int
	mutex   sync.Mutex
	senders *lru.Cache
}

func (r *rates) allow(sender string) bool {
	r.mutex.Lock()
	defer r.mutex.Unlock()
	limiter, known := r.senders.Get(sender)
	if !known {
		limiter = rate.NewLimiter(r.each, r.burst)
		r.senders.Add(sender, limiter)
	}
	return limiter.(*rate.Limiter).Allow()
}

// connections closes those past the limit at once, as an answer would take a handshake.
type connections struct {
	trail     *audit.Log
	mutex     sync.Mutex
	open      map[net.Conn]netip.Addr
	byAddress map[netip.Addr]int
}

func newConnections(trail *audit.Log) *connections {
	return &connections{trail: trail, open: map[net.Conn]netip.Addr{}, byAddress: map[netip.Addr]int{}}
}

func (c *connections) track(connection net.Conn, state http.ConnState) {
	c.mutex.Lock()
	defer c.mutex.Unlock()
	if from, counted := c.open[connection]; counted && state == http.StateClosed {
		delete(c.open, connection)
		c.byAddress[from]--
		if c.byAddress[from] == 0 {
			delete(c.byAddress, from)
		}
	}
	if state != http.StateNew {
		return
	}
	from := addressOf(connection.RemoteAddr().String())
	if len(c.open) >= maxConnections || c.byAddress[from] >= maxAddressConnections {
		c.trail.Record(audit.Event{Kind: audit.Enrolment, Outcome: string(enrol.Busy), Reason: "connections", From: from.String()})
		_ = connection.Close()
		return
	}
	c.open[connection] = from
	c.byAddress[from]++
}
