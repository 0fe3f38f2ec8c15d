// Package enrolserver serves the join URL. It checks a request's proofs, has package admission
// decide, and stores the result.
package enrolserver

import (
	"cmp"
	"context"
	"crypto/tls"
	"encoding/json"
	"encoding/pem"
	"errors"
	"fmt"
	"io"
	"log"
	"net/http"
	"net/netip"
	"sync"
	"time"

	"imgbuild/controller/internal/admission"
	"imgbuild/controller/internal/audit"
	"imgbuild/controller/internal/view"
	"imgbuild/internal/api/clusterstate"
	"imgbuild/internal/api/clustertls"
	"imgbuild/internal/api/enrol"
)

// Serve returns when ctx ends, or if it cannot listen.
func Serve(ctx context.Context, cluster *view.View, policy func() admission.Policy, authority *clustertls.Authority, trail *audit.Log) error {
	certificate, err := authority.Issue("imgbuild-join-url", clustertls.ControlPlanes)
	if err != nil {
		return err
	}
	challengeKey, err := authority.SharedKey("imgbuild TPM challenges")
	if err != nil {
		return err
	}
	register, err := newRegister(ctx, cluster)
	if err := errors.Join(err, addIndex(cluster)); err != nil {
		return err
	}
	foundings, err := readFoundings(ctx, cluster)
	if err != nil {
		return err
	}
	d := &enroller{
		cluster: cluster, policy: policy, register: register, list: newWaitingList(cluster), foundings: foundings,
		ca: pem.EncodeToMemory(&pem.Block{Type: "CERTIFICATE", Bytes: authority.Certificate().Raw}),
	}
	trail.Gauge("machines", "Machines that hold a node name.", register.count)
	trail.Gauge("waiting_machines", "Machines that wait for an operator.", func() int { return len(cluster.OfKind(clusterstate.KindWaiting)) })

	var sweeper sync.WaitGroup
	defer sweeper.Wait()
	ctx, stop := context.WithCancel(ctx)
	defer stop()
	sweeper.Go(func() { d.list.keepTidy(ctx) })

	server := newServer(certificate, challengeKey, d.decide, trail)
	server.Addr = ":" + enrol.Port
	context.AfterFunc(ctx, func() { _ = server.Close() })
	return fmt.Errorf("the join URL is not served: %w", server.ListenAndServeTLS("", ""))
}

// result is an answer, with what the audit is told of it.
type result struct {
	answer enrol.Answer
	event  audit.Event
	// status is the status code of HTTP, where the outcome's usual one does not fit.
	status int
}

func turnAway(outcome enrol.Outcome, status int, reason, sentence string) result {
	return result{enrol.Answer{Outcome: outcome, Reason: sentence}, audit.Event{Reason: reason}, status}
}

type handler struct {
	decide func(context.Context, admission.Claim) (result, error)
	trail  *audit.Log
	limits *limits
	// challengeKey is the same on every replica.
	challengeKey []byte
}

func newServer(certificate tls.Certificate, challengeKey []byte, decide func(context.Context, admission.Claim) (result, error), trail *audit.Log) *http.Server {
	server := &http.Server{
		Handler: handler{decide, trail, newLimits(), challengeKey},
		// A resumed session would show a client no certificate to check against its pin.
		TLSConfig:   &tls.Config{MinVersion: tls.VersionTLS13, Certificates: []tls.Certificate{certificate}, SessionTicketsDisabled: true},
		Protocols:   new(http.Protocols),
		ReadTimeout: readTimeout, WriteTimeout: readTimeout + turnTimeout + decisionTimeout, MaxHeaderBytes: maxHeaderSize,
		ConnState: newConnections(trail).track,
		ErrorLog:  log.New(io.Discard, "", 0), // It would get a line for each health check and port scan.
	}
	// A proof is bound to its connection, and so holds once only if that takes one request.
	server.Protocols.SetHTTP1(true)
	server.SetKeepAlivesEnabled(false)
	return server
}

var statuses = map[enrol.Outcome]int{enrol.Admitted: http.StatusOK, enrol.Waiting: http.StatusAccepted, enrol.Refused: http.StatusForbidden}

func (h handler) ServeHTTP(w http.ResponseWriter, r *http.Request) {
	from := addressOf(r.RemoteAddr)
	res := h.answer(r, from)
	res.event.Kind, res.event.Outcome, res.event.From = audit.Enrolment, string(res.answer.Outcome), from.String()
	res.event.Detail = cmp.Or(res.event.Detail, res.answer.Reason)
	h.trail.Record(res.event)
	res.status = cmp.Or(res.status, statuses[res.answer.Outcome])
	w.Header().Set("Content-Type", "application/json")
	w.WriteHeader(res.status)
	_ = json.NewEncoder(w).Encode(res.answer) // A machine that has missed it asks again.
}

func (h handler) answer(r *http.Request, from netip.Addr) result {
	const tooFast = "too many requests have come %s: the machine will ask again"
	switch {
	case !h.limits.byAddress.allow(from.String()):
		return turnAway(enrol.Busy, http.StatusTooManyRequests, "address-rate", fmt.Sprintf(tooFast, "from its address"))
	case !h.limits.overall.Allow():
		return turnAway(enrol.Busy, http.StatusTooManyRequests, "overall-rate", fmt.Sprintf(tooFast, "to the join URL"))
	case r.Method != http.MethodPost || r.URL.Path != enrol.Path:
		return turnAway(enrol.Refused, http.StatusNotFound, "malformed", "this is imgbuild's join URL, which takes only a node agent's POST to "+enrol.Path)
	}
	claim, refusal, ok := h.readClaim(r, from)
	if !ok {
		return refusal
	}
	res := h.decideInTurn(r.Context(), claim)
	res.event.Device = claim.DeviceID
	return res
}

func (h handler) decideInTurn(ctx context.Context, claim admission.Claim) result {
	if !h.limits.byDevice.allow(claim.DeviceID) {
		return turnAway(enrol.Busy, http.StatusTooManyRequests, "device-rate", "this machine asks too often: it will ask again")
	}
	if !h.limits.takeTurn(ctx) {
		return turnAway(enrol.Busy, http.StatusServiceUnavailable, "concurrency", "the controller is busy with other machines: this one will ask again")
	}
	defer h.limits.endTurn()
	defer h.trail.Took(audit.Enrolment, time.Now())
	// A machine that hangs up does not stop the writes halfway.
	ctx, cancel := context.WithTimeout(context.WithoutCancel(ctx), decisionTimeout)
	defer cancel()
	res, err := h.decide(ctx, claim)
	if err != nil {
		res = turnAway(enrol.Busy, http.StatusServiceUnavailable, "api",
			"the controller cannot use the cluster's API just now: if that lasts, see 'journalctl -u imgbuild-controller' on a control plane")
		res.event.Detail = err.Error()
	}
	return res
}

func (h handler) readClaim(r *http.Request, from netip.Addr) (claim admission.Claim, refusal result, ok bool) {
	malformed := func(status int, cause string) (admission.Claim, result, bool) {
		return claim, turnAway(enrol.Refused, status, "malformed", "the request is malformed: "+cause), false
	}
	body, err := io.ReadAll(io.LimitReader(r.Body, enrol.MaxRequestSize+1))
	var request enrol.Request
	switch {
	case err != nil:
		return claim, turnAway(enrol.Busy, http.StatusRequestTimeout, "slow-client", "the request did not arrive in time: the machine will ask again"), false
	case len(body) > enrol.MaxRequestSize:
		return malformed(http.StatusRequestEntityTooLarge, fmt.Sprintf("it is larger than the limit of %d KiB", enrol.MaxRequestSize>>10))
	case json.Unmarshal(body, &request) != nil:
		return malformed(http.StatusBadRequest, "it is not the JSON that a node's agent sends")
	}
	facts, err := request.Verify(r.TLS)
	if errors.Is(err, enrol.ErrBadProof) {
		return claim, turnAway(enrol.Refused, 0, "bad-proof", err.Error()), false
	}
	if err == nil {
		err = admission.CheckFacts(facts)
	}
	var challenge *enrol.Challenge
	if err == nil && request.TPM != nil {
		facts.Hardware.TPM, challenge, err = request.Attest(h.challengeKey)
	}
	if err != nil {
		return malformed(http.StatusBadRequest, err.Error())
	}
	if challenge != nil {
		refusal = turnAway(enrol.Busy, http.StatusUnauthorized, "tpm-challenge", "its TPM has yet to answer a challenge: the machine will ask again")
		refusal.answer.Challenge = challenge
		return claim, refusal, false
	}
	claim = admission.Claim{Facts: facts, DeviceID: enrol.KeyID(request.Device.Key), From: from}
	if request.Fleet != nil {
		claim.FleetKeyID = enrol.KeyID(request.Fleet.Key)
	}
	return claim, result{}, true
}

func addressOf(remote string) netip.Addr {
	address, _ := netip.ParseAddrPort(remote) // TCP gives no other form.
	return address.Addr().Unmap().WithZone("")
}
