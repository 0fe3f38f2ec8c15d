package installs

import (
	"cmp"
	"crypto/rand"
	"crypto/sha256"
	"errors"
	"fmt"
	"maps"
	"strings"
	"time"

	"imgbuild/internal/api/netbootapi"
	"imgbuild/pkg/nodeconfig"
)

const (
	// maxTries ends a loop of failing installations, and bounds the tokens that a MAC can draw.
	maxTries = 5
	// grantInterval is less than any machine takes to boot again.
	grantInterval = 10 * time.Second
	maxClaimants  = 8
	// silence is how long a machine that asks every few seconds may be unheard.
	silence = 2 * time.Minute
)

// Grant is a machine's turn. Deliver or Withdraw must follow.
type Grant struct {
	Entry
	// Order lacks its config.
	Order netbootapi.Order
	// StaleTokens were made for it earlier, and can go.
	StaleTokens []string

	fingerprint string
	before      record
}

// Claim answers a machine's initramfs, or else grants it its turn. role is that of the image
// that it has booted, or empty if that is served no more.
func (r *Rollout) Claim(claim netbootapi.Claim, role nodeconfig.Role, address string) (netbootapi.Answer, *Grant) {
	r.mutex.Lock()
	defer r.mutex.Unlock()
	entry, listed := r.match(claim.Hardware)
	if !listed {
		return netbootapi.Answer{Verdict: netbootapi.Restart, Message: "this machine is not in the inventory"}, nil
	}
	rec, fingerprint := r.records[entry.Name], netbootapi.Fingerprint(claim.Key)
	if rec.sealedFor == fingerprint && rec.sealed != nil {
		return netbootapi.Answer{Verdict: netbootapi.Go, Order: rec.sealed}, nil
	}
	// It may be a node that came another way, while the API cannot say so.
	if claim.HasSystem && rec.isUntouched() && !entry.diskless() && !entry.Install.Wipe {
		rec.Installed, rec.heard = true, r.now()
		r.set(entry.Name, Joining, "its disk has a system from before, which stays: 'imgbuild nodes reinstall "+entry.Name+"' replaces it")
	}
	switch {
	case rec.Installed:
		return netbootapi.Answer{Verdict: netbootapi.Restart, Message: entry.Name + " is installed"}, nil
	case role != entry.Role || entry.Blocker != "":
		return netbootapi.Answer{Verdict: netbootapi.Restart, Message: entry.Name + " is to boot another image"}, nil
	case r.now().Sub(rec.granted) < grantInterval:
		return netbootapi.Answer{Verdict: netbootapi.Wait, Message: entry.Name + " got an order a moment ago"}, nil
	}
	rec.heard, rec.Address = r.now(), address
	if rec.Tries >= maxTries && (!rec.Proven || !entry.diskless()) {
		if rec.Stage != Failed {
			r.fail(entry.Name, fmt.Sprintf("it has started over %d times", rec.Tries))
		}
		return netbootapi.Answer{Verdict: netbootapi.Wait,
			Message: fmt.Sprintf("%s has failed: %s: change its row, or run 'imgbuild nodes reinstall %[1]s'", entry.Name, rec.Message)}, nil
	}
	if entry.NeedsApproval && rec.Approved != fingerprint {
		rec.addClaimant(fingerprint, claimant{address, r.now()})
		r.set(entry.Name, Waiting, rec.approvalMessage())
		return netbootapi.Answer{Verdict: netbootapi.Wait, Message: entry.Name + " needs 'imgbuild nodes approve' with the fingerprint above"}, nil
	}
	if why := r.holdBack(entry, rec); why != "" {
		r.set(entry.Name, Waiting, why)
		return netbootapi.Answer{Verdict: netbootapi.Wait, Message: why}, nil
	}
	return netbootapi.Answer{}, r.grant(entry, rec, fingerprint)
}

// isUntouched holds while the server has given the machine no order, and the operator none about it.
func (rec *record) isUntouched() bool {
	return !rec.Replace && !rec.Live && rec.Tries == 0 && !rec.Installed
}

func (rec *record) addClaimant(fingerprint string, c claimant) {
	if rec.claimants == nil {
		rec.claimants = map[string]claimant{}
	}
	maps.DeleteFunc(rec.claimants, func(_ string, other claimant) bool { return c.heard.Sub(other.heard) > silence/4 })
	if _, known := rec.claimants[fingerprint]; known || len(rec.claimants) < maxClaimants {
		rec.claimants[fingerprint] = c
	}
}

func (rec *record) approvalMessage() string {
	if len(rec.claimants) > 1 {
		return fmt.Sprintf("%d machines claim to be it: read the fingerprint on its console, and run 'imgbuild nodes approve FINGERPRINT'", len(rec.claimants))
	}
	for fingerprint := range rec.claimants {
		return fmt.Sprintf("if its console shows this fingerprint, run 'imgbuild nodes approve %s'", fingerprint)
	}
	return ""
}

func (r *Rollout) grant(entry Entry, rec *record, fingerprint string) *Grant {
	g := &Grant{Entry: entry, fingerprint: fingerprint, before: *rec,
		Order: netbootapi.Order{Name: entry.Name, Ticket: rand.Text(), Install: entry.Install, Replace: rec.Replace}}
	rec.Live = entry.diskless()
	if rec.Live {
		g.StaleTokens, rec.Tokens = rec.Tokens, nil // On a disk, an earlier one may still be of use.
	} else {
		rec.Installation = cmp.Or(rec.Installation, strings.ToLower(rand.Text()))
		g.Order.Installation = rec.Installation
	}
	if rec.Wave == 0 && entry.Role == nodeconfig.Worker {
		rec.Wave = r.wave
	}
	rec.Tries, rec.granted, rec.Ticket, rec.claimants = rec.Tries+1, r.now(), digest(g.Order.Ticket), nil
	rec.FormerBoot = r.nodes[entry.Name].BootID
	r.touch(entry.Name)
	r.set(entry.Name, Installing, "it has its turn")
	return g
}

// Deliver stores all that the order stands for. Only then may the machine get it.
func (r *Rollout) Deliver(g *Grant, sealed []byte, tokenID string) error {
	r.mutex.Lock()
	rec := r.records[g.Name]
	rec.sealedFor, rec.sealed = g.fingerprint, sealed
	if tokenID != "" {
		rec.Tokens = append(rec.Tokens, tokenID)
	}
	r.touch(g.Name)
	r.mutex.Unlock()
	return r.Flush()
}

// Withdraw takes a turn back that the server could not make an order for.
func (r *Rollout) Withdraw(g *Grant, cause error) {
	r.mutex.Lock()
	defer r.mutex.Unlock()
	rec := r.records[g.Name]
	rec.Tries, rec.Wave, rec.Live, rec.Ticket, rec.sealed = g.before.Tries, g.before.Wave, g.before.Live, "", nil
	r.set(g.Name, Waiting, "its config cannot be made: "+cause.Error())
}

// ErrNoTicket is a report from a machine that has no order, or an outdated one.
var ErrNoTicket = errors.New("this machine has no order")

// Report takes a machine's word on its order, and returns once what matters of it is stored.
func (r *Rollout) Report(report netbootapi.Report) error {
	if err := r.takeReport(report); err != nil || report.Progress == netbootapi.Working {
		return err
	}
	return r.Flush()
}

func (r *Rollout) takeReport(report netbootapi.Report) error {
	r.mutex.Lock()
	defer r.mutex.Unlock()
	rec := r.records[report.Name]
	if rec == nil || rec.Ticket != digest(report.Ticket) {
		return ErrNoTicket
	}
	rec.heard, rec.sealed = r.now(), nil
	switch r.touch(report.Name); {
	case rec.Installed: // The first report of that has come through after all.
	case report.Progress == netbootapi.Done:
		rec.Installed, rec.Approved = !rec.Live, ""
		r.set(report.Name, Joining, "")
	case report.Progress == netbootapi.Failed:
		r.fail(report.Name, report.Message)
	default:
		r.set(report.Name, Installing, report.Message)
	}
	return nil
}

func digest(ticket string) string { return fmt.Sprintf("%x", sha256.Sum256([]byte(ticket))) }
