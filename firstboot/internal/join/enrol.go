package join

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"net"
	"net/url"
	"slices"
	"strings"
	"time"

	"imgbuild/firstboot/internal/host/hardware"
	"imgbuild/firstboot/internal/identity"
	"imgbuild/firstboot/internal/join/source"
	"imgbuild/firstboot/internal/join/trust"
	"imgbuild/firstboot/internal/kubeapi"
	"imgbuild/firstboot/internal/kubelet"
	"imgbuild/internal/api/clustertls"
	"imgbuild/internal/api/enrol"
	"imgbuild/internal/api/joinfile"
	"imgbuild/internal/kube/label"
	"imgbuild/internal/sys/backoff"
	"imgbuild/internal/text/problem"
	"imgbuild/pkg/nodeconfig"
)

// tokenLagTries is how often a token that was minted just now may be unknown to an API server.
const tokenLagTries = 20

// refusal is a controller's answer that does not admit the machine.
type refusal struct {
	outcome enrol.Outcome
	// name is the node name that the machine asked for.
	name   string
	reason error
}

func (r *refusal) Error() string {
	if r.outcome == enrol.Refused {
		return r.name + " is refused: " + r.reason.Error()
	}
	return r.name + " waits to be admitted: " + r.reason.Error()
}

// errNoController means that no controller of the pinned cluster answered.
var errNoController = errors.New("cannot reach the join URL")

// joinAddress returns the HOST:PORT of the join URL beside an API server's HOST:PORT.
func joinAddress(endpoint string) string {
	return net.JoinHostPort((&url.URL{Host: endpoint}).Hostname(), enrol.Port)
}

// ownEndpoint is where the machine can enrol with no credential from outside, or "".
func (j *Joiner) ownEndpoint() string {
	if len(j.Policy().Pins) == 0 {
		return ""
	}
	return cmp.Or(j.Node.State.Endpoint, j.Node.Join().Endpoint)
}

// enrolWithOwnKeys asks with the device key, and the fleet key if the machine has it.
func (j *Joiner) enrolWithOwnKeys(ctx context.Context, offer *source.Offer) (*candidate, error) {
	fleet, err := identity.FleetKey(j.Node.Root)
	j.Node.Report.Notice(enrol.FleetKeyPath, err)
	return j.enrol(ctx, offer, enrol.Client{Address: joinAddress(j.ownEndpoint()), Pins: j.Policy().Pins, Fleet: fleet}, "")
}

// enrolWithToken trades a token that works for one that is tied to this machine.
func (j *Joiner) enrolWithToken(ctx context.Context, offer *source.Offer, access kubeapi.Access) (*candidate, error) {
	return j.enrol(ctx, offer, enrol.Client{Address: joinAddress(kubeapi.EndpointOf(access.Server)), Pins: trust.Pins(access.CA)}, access.Token)
}

func (j *Joiner) enrol(ctx context.Context, offer *source.Offer, client enrol.Client, token string) (_ *candidate, err error) {
	if client.Device, err = j.Node.DeviceKey(); err != nil {
		return nil, err
	}
	profile, name := j.proposal(offer, client.Pins)
	// The role is a worker's on a control plane's copied disk too.
	answer, err := client.Enrol(ctx, enrol.Facts{Name: name, Role: nodeconfig.Worker, Token: token,
		Hardware: hardware.ReadID(j.Node.Root).Facts(), Live: j.Node.IsLive(), Founding: j.Node.State.Founding})
	if err == nil {
		client.Pins = j.followRotation(offer, client.Pins, answer.CAPin)
	}
	switch {
	case errors.Is(err, clustertls.ErrStranger):
		return nil, problem.Errorf("%w at %s: %w", errNoController, client.Address, err).
			WithRemedy("check that the endpoint and the image's CA pin belong together")
	case errors.Is(err, enrol.ErrTPM):
		return nil, err
	case err != nil:
		return nil, fmt.Errorf("%w at %s: %w", errNoController, client.Address, kubeapi.NetworkProblem(err))
	case answer.Outcome != enrol.Admitted:
		return nil, &refusal{outcome: answer.Outcome, name: name, reason: answer.Problem()}
	}
	access, err := checkAnswer(ctx, answer, client.Pins)
	if err != nil {
		return nil, fmt.Errorf("the controller's answer cannot be used: %w", err)
	}
	dns, err := j.dnsWithNewToken(ctx, access)
	return &candidate{offer: offer, access: access, dns: dns, profile: profile, name: answer.Name, controlled: true, answer: &answer}, err
}

// followRotation returns the pins to go on with, after a controller has proved the CA with the pin served. If that has
// replaced the node's own, a stick with a new token fits the node from now on.
func (j *Joiner) followRotation(offer *source.Offer, pins []string, served string) []string {
	if slices.ContainsFunc(pins, func(pin string) bool { return strings.EqualFold(pin, served) }) {
		return pins
	}
	if offer == j.search.ownKeys {
		j.Node.State.CAPins = []string{served}
		j.Node.Report.Notice("the cluster's new CA", j.Node.Save())
	}
	return []string{served}
}

// checkAnswer holds the controller's kubeconfig to the same rules as any other.
func checkAnswer(ctx context.Context, answer enrol.Answer, pins []string) (kubeapi.Access, error) {
	if err := label.CheckNodeName(answer.Name); err != nil {
		return kubeapi.Access{}, err
	}
	credential, err := joinfile.Parse([]byte(answer.Kubeconfig), nil)
	if err != nil {
		return kubeapi.Access{}, err
	}
	return trust.Policy{Pins: pins}.Resolve(ctx, credential)
}

func (j *Joiner) dnsWithNewToken(ctx context.Context, access kubeapi.Access) (kubelet.DNS, error) {
	client, err := kubeapi.New(access)
	if err != nil {
		return kubelet.DNS{}, err
	}
	defer client.Close()
	for try := 1; ; try++ {
		dns, err := kubelet.ClusterDNS(ctx, client)
		if !errors.Is(err, kubeapi.ErrRejected) || try == tokenLagTries || !backoff.Sleep(ctx, 250*time.Millisecond) {
			return dns, err
		}
	}
}
