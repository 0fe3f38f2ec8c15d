//go:build integration

package enrolment

import (
	"context"
	"crypto/ed25519"
	"crypto/rand"
	"fmt"
	"net"
	"slices"
	"strings"
	"testing"

	"github.com/google/uuid"

	"imgbuild/ci/internal/need"
	"imgbuild/internal/api/clusterspec"
	"imgbuild/internal/api/enrol"
	"imgbuild/pkg/nodeconfig"
)

// device does what a worker's agent does.
type device struct {
	enrol.Client
	facts enrol.Facts
}

// newDevice returns one with the fleet key, and hardware of its own.
func (s *site) newDevice(name string) *device {
	mac := make(net.HardwareAddr, 6)
	_, _ = rand.Read(mac)
	d := device{
		Client: enrol.Client{Address: net.JoinHostPort(endpoint, enrol.Port), Pins: s.pins, Fleet: s.fleetKey, Dial: s.lan.DialContext},
		facts: enrol.Facts{Name: name, Role: nodeconfig.Worker,
			Hardware: clusterspec.Hardware{UUID: uuid.NewString(), Serial: rand.Text(), MACs: []string{mac.String()}}},
	}
	return d.reimaged()
}

// reimaged returns the same hardware with a new device key.
func (d device) reimaged() *device {
	_, d.Device, _ = ed25519.GenerateKey(nil)
	return &d
}

// withToken takes the fleet key away. token may be empty.
func (d device) withToken(token string) *device {
	d.Fleet, d.facts.Token = nil, token
	return &d
}

func (d device) withSerial(serial string) *device {
	d.facts.Hardware.Serial = serial
	return &d
}

func (d *device) id() string { return enrol.KeyID(d.Device.Public().(ed25519.PublicKey)) }

// ask returns the first answer that is a decision.
func (d *device) ask(ctx context.Context) (enrol.Answer, error) {
	for {
		answer, err := d.Enrol(ctx, d.facts)
		if answer.Outcome != enrol.Busy || !pause(ctx) {
			return answer, err
		}
	}
}

// expect asks once.
func (d *device) expect(t *testing.T, outcome enrol.Outcome, phrases ...string) enrol.Answer {
	t.Helper()
	ctx, cancel := context.WithTimeout(t.Context(), timeout)
	defer cancel()
	answer, err := d.ask(ctx)
	must(t, err)
	must(t, check(answer, outcome, phrases...))
	return answer
}

// await is expect after an operator's command, which takes a moment to reach the controller.
func (d *device) await(t *testing.T, outcome enrol.Outcome, phrases ...string) (answer enrol.Answer) {
	t.Helper()
	need.Eventually(t, timeout, "the answer "+string(outcome), func() (err error) {
		if answer, err = d.Enrol(t.Context(), d.facts); err != nil {
			return err
		}
		return check(answer, outcome, phrases...)
	})
	return answer
}

func check(answer enrol.Answer, outcome enrol.Outcome, phrases ...string) error {
	if answer.Outcome != outcome || (answer.Kubeconfig != "") != (outcome == enrol.Admitted) ||
		slices.ContainsFunc(phrases, func(phrase string) bool { return !strings.Contains(answer.Reason, phrase) }) {
		return fmt.Errorf("the answer is %s %q, want %s with %q", answer.Outcome, answer.Reason, outcome, phrases)
	}
	return nil
}

// join takes a device all the way to a registered Node.
func (s *site) join(t *testing.T, d *device, addresses ...string) *kubelet {
	t.Helper()
	answer := d.await(t, enrol.Admitted)
	node := s.withToken(t, tokenOf(t, answer.Kubeconfig)).wantCertificate(t, clientRequest(answer.Name, newKey()))
	node.register(t, addresses...)
	return node
}
